//go:build unix

package e2e

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
)

// site is what a service serves at --http.
type site struct {
	t   *testing.T
	url string
}

const anyPort = "--http=127.0.0.1:0"

func siteOf(p *process) site { return site{p.t, p.awaitOutput(`serving HTTP.* url=(\S+)\n`)} }

func (s site) get(path string, changes ...func(*http.Request)) (status int, body string) {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+path, nil)
	testutil.Must(s.t, err)
	for _, change := range changes {
		change(req)
	}
	reply, err := http.DefaultClient.Do(req)
	testutil.Must(s.t, err)
	defer reply.Body.Close() //nolint:errcheck // only read
	content, err := io.ReadAll(reply.Body)
	testutil.Must(s.t, err)
	return reply.StatusCode, string(content)
}

func (s site) awaitResponse(path string, status int, text string) (body string) {
	s.t.Helper()
	eventually(s.t, path+" has "+text, func() bool {
		var got int
		got, body = s.get(path)
		return got == status && strings.Contains(body, text)
	})
	return body
}

// valueOf returns the value of one series in Prometheus's text format.
func valueOf(t *testing.T, metrics, series string) int64 {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (.*)$`).FindStringSubmatch(metrics)
	if match == nil {
		t.Fatalf("no %s in:\n%s", series, metrics)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	testutil.Must(t, err)
	return int64(value)
}

func checkWithPromtool(t *testing.T, metrics string) {
	t.Run("promtool", func(t *testing.T) {
		if _, err := exec.LookPath("promtool"); err != nil {
			t.Skip("promtool is not installed")
		}
		check := exec.Command("promtool", "check", "metrics")
		check.Stdin = strings.NewReader(metrics)
		if out, err := check.CombinedOutput(); err != nil {
			t.Errorf("promtool gives %v, want it to accept the metrics: %s", err, out)
		}
	})
}

func TestMetricsFollowTheStores(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "a")
	testutil.Must(t, demo.Bloat(t.Context(), demo.Bolt, path, 1000))
	all := env{}.start(t, "serve", "all", "--listen=127.0.0.1:0", anyPort, "--store=shop.orders="+dir+"/*")
	web := siteOf(all)
	cluster := env{"NATS_URL=" + all.awaitOutput(`listening on (\S+) `)}
	web.awaitResponse("/readyz", http.StatusOK, "ok")
	web.awaitResponse("/metrics", http.StatusOK, `tamp_executor_up{executor="local"} 1`)

	const orders = `{database="shop",executor="local",table="orders"}`
	estimate := decode[record](cluster.run(t, 0, "compact", "--cluster", "--dry-run", "--json")).Results[0].Estimate
	_, metrics := web.get("/metrics")
	equal(t, "garbage", valueOf(t, metrics, "tamp_reclaimable_bytes"+orders), estimate.Before-estimate.Live)

	file := filepath.Join(t.TempDir(), "shop.prom")
	op := decode[record](cluster.run(t, 0, "compact", "--cluster", "--json", "--metrics-file", file))
	_, metrics = web.get("/metrics")
	for series, want := range map[string]int64{
		"tamp_store_bytes" + orders: op.Bytes.After, "tamp_reclaimable_bytes" + orders: 0, "tamp_pinned_bytes" + orders: 0,
		`tamp_last_success_timestamp_seconds{policy=""}`:                      op.Ended.Unix(),
		`tamp_freed_bytes_total{executor="local"}`:                            op.Bytes.Before - op.Bytes.After,
		`tamp_written_bytes_total{executor="local"}`:                          op.Bytes.Written,
		`tamp_job_duration_seconds_count{executor="local",outcome="success"}`: 1,
	} {
		equal(t, series, valueOf(t, metrics, series), want)
	}
	equal(t, "the size in the file", valueOf(t, contentOf(t, file), `tamp_store_bytes{file="shop.prom",store="`+op.Results[0].Bucket+` on local"}`), op.Bytes.After)
	checkWithPromtool(t, metrics)

	testutil.Must(t, os.Remove(path))
	eventually(t, "the store's series are gone", func() bool {
		status, metrics := web.get("/metrics")
		return status == http.StatusOK && !strings.Contains(metrics, orders)
	})
	all.signal(syscall.SIGTERM).awaitExit(0)
}

func TestOnlyTheLeaderHasClusterMetricsAndAllAreReadyWithNATS(t *testing.T) {
	t.Parallel()
	server := natstest.Single(t)
	cluster := env{"NATS_URL=" + server.URL()}
	first := cluster.start(t, "serve", "planner", "--lease=2s", anyPort)
	first.awaitOutput("leading")
	executor := cluster.start(t, "serve", "executor", "--id=e1", "--no-tables", anyPort)
	second := cluster.start(t, "serve", "planner", anyPort)
	sites := []site{siteOf(first), siteOf(second), siteOf(executor), siteOf(cluster.start(t, "serve", "tracker", anyPort))}
	for _, web := range sites {
		web.awaitResponse("/readyz", http.StatusOK, "ok")
	}
	const up = `tamp_executor_up{executor="e1"} `
	sites[0].awaitResponse("/metrics", http.StatusOK, up+"1")

	first.signal(syscall.SIGSTOP)
	sites[1].awaitResponse("/metrics", http.StatusOK, up+"1")
	first.signal(syscall.SIGCONT).awaitOutput("(?s)leading.*standing by")
	if metrics := sites[0].awaitResponse("/metrics", http.StatusOK, "go_goroutines"); strings.Contains(metrics, "tamp_") {
		t.Errorf("want no metrics of tamp from a planner that stands by; got:\n%s", metrics)
	}
	executor.signal(syscall.SIGTERM).awaitExit(0)
	sites[1].awaitResponse("/metrics", http.StatusOK, up+"0")

	server.Stop(0)
	sites[3].awaitResponse("/readyz", http.StatusServiceUnavailable, "the tracker is not connected to NATS")
	sites[3].awaitResponse("/healthz", http.StatusOK, "ok")
}

func TestHTTPIsGuarded(t *testing.T) {
	t.Parallel()
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		// With no NATS to reach, not even a broken guard would listen.
		env{}.run(t, 2, "serve", "tracker", "--http", address).awaitOutput("can be reached from other machines")
	}
	env{}.run(t, 2, "serve", "tracker", "--http=8080").awaitOutput("HOST:PORT")
	env{"TAMP_HTTP_PASSWORD=\n"}.run(t, 2, "serve", "tracker", anyPort).awaitOutput("it is empty")

	cluster := env{"NATS_URL=" + natstest.Single(t).URL()}
	open := siteOf(cluster.start(t, "serve", "tracker", anyPort))
	public := siteOf(cluster.start(t, "serve", "tracker", anyPort, "--http-no-auth"))
	locked := siteOf(cluster.start(t, "serve", "tracker", anyPort, "--http-password=open: sesame"))
	byVariable := siteOf(append(cluster, "TAMP_HTTP_PASSWORD=other\r\n").start(t, "serve", "tracker", anyPort))
	for _, c := range []struct {
		web                 site
		host, basic, bearer string
		want                int
	}{
		{web: open, want: 200},
		{web: open, host: "LocalHost:1", want: 200},
		{web: open, host: "[::1]", want: 200},
		{web: open, host: "localhost.example", want: 403},
		{web: open, host: "192.0.2.1:80", want: 403},
		{web: public, host: "192.0.2.1:80", want: 200},
		{web: public, host: "page.example", want: 403},
		{web: locked, want: 401},
		{web: locked, basic: "open", want: 401},
		{web: locked, bearer: "open: sesame!", want: 401},
		{web: locked, basic: "open: sesame", host: "tamp.example", want: 200},
		{web: locked, bearer: "open: sesame", want: 200},
		{web: byVariable, want: 401},
		{web: byVariable, bearer: "other", want: 200},
	} {
		for path, want := range map[string]int{"/": c.want, "/metrics": c.want, "/healthz": 200} {
			got, _ := c.web.get(path, func(r *http.Request) {
				r.Host = c.host
				if c.basic != "" {
					r.SetBasicAuth("anyone", c.basic)
				} else if c.bearer != "" {
					r.Header.Set("Authorization", "bearer "+c.bearer)
				}
			})
			if got != want {
				t.Errorf("%s with %+v: %d, want %d", path, c, got, want)
			}
		}
	}
	locked.awaitResponse("/readyz", http.StatusOK, "ok")
	cluster.run(t, 1, "serve", "tracker", "--http", strings.TrimPrefix(open.url, "http://")).awaitOutput("give --http a free port")
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	testutil.Must(t, err)
	return string(content)
}

func TestTheMetricsFileOutlastsAFailure(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := bloatedStore(t, demo.Bolt, t.TempDir(), `a "b"`)
	file := filepath.Join(dir, "t.prom")
	const success, failed = `tamp_last_success_timestamp_seconds{file="t.prom"}`, `tamp_last_operation_failed{file="t.prom"}`
	labels := `{file="t.prom",store=` + strconv.Quote(path) + `}`
	env{}.run(t, 1, "compact", path, "--metrics-file", path).awaitOutput("not a file of tamp's metrics")
	env{}.run(t, 1, "compact", path, "--metrics-file", dir+"/no/t.prom").awaitOutput("make the directory")
	env{}.run(t, 2, "compact", "--cluster", "--detach", "--metrics-file", file)

	estimate := decode[record](env{}.run(t, 0, "compact", path, "--dry-run", "--json", "--metrics-file", file)).Results[0].Estimate
	equal(t, "the success of a dry run", valueOf(t, contentOf(t, file), success), 0)
	equal(t, "garbage", valueOf(t, contentOf(t, file), "tamp_reclaimable_bytes"+labels), estimate.Before-estimate.Live)

	op := decode[record](env{}.run(t, 0, "compact", path, "--json", "--metrics-file", file))
	metrics := contentOf(t, file)
	equal(t, "size", valueOf(t, metrics, "tamp_store_bytes"+labels), op.Bytes.After)
	equal(t, "failed", valueOf(t, metrics, failed), 0)
	if at := valueOf(t, metrics, success); at < op.Ended.Unix() {
		t.Errorf("the last success is at %d, and the run ended at %d", at, op.Ended.Unix())
	}
	checkWithPromtool(t, metrics)

	testutil.Must(t, os.WriteFile(file, []byte("# TYPE tamp_last_success_timestamp_seconds gauge\r\n"+success+" 1700000001"), 0o600))
	env{}.run(t, 1, "compact", path+"-missing", "--metrics-file", file)
	equal(t, "the earlier success", valueOf(t, contentOf(t, file), success), 1700000001)
	equal(t, "failed", valueOf(t, contentOf(t, file), failed), 1)
	left, err := os.ReadDir(dir)
	testutil.Must(t, err)
	equal(t, "files", len(left), 1)
	info, err := os.Stat(file)
	testutil.Must(t, err)
	equal(t, "mode", info.Mode(), 0o644)
}
