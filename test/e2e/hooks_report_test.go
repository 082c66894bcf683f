//go:build unix

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/pkg/messages"
)

func TestHooksStartWithTheDefaultActionForSignals(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	// A shell notes each signal that it survives.
	const probe = `for name in PIPE HUP INT QUIT TERM; do sh -c "ulimit -c 0; kill -s $name \$\$; echo $name >>steps"; done; echo probed >>steps`
	// tamp itself starts with them ignored, as under nohup or in a script's background.
	cmd := exec.Command("sh", "-c", `trap '' PIPE HUP INT QUIT TERM; exec tamp "$@"`, "sh", "compact", bloatedStore(t, demo.Bolt, s.dir, "db"),
		"--stop", "kill -s HUP $PPID; "+probe, "--start", probe,
		"--ready", "while :; do echo ready; sleep 0.1; done | grep -q ready", "--ready-timeout=20s")
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(), isolatedEnv(s.dir)...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("tamp ended with %v, want a success in spite of the hangup: %s", err, output)
	}
	equal(t, "steps", s.read("steps"), "probed probed")
}

func TestTheWaitForReadyIsExplainedAndCountsAsDowntime(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	path := bloatedStore(t, demo.Bolt, s.dir, "db")
	began := time.Now()
	p := s.start(t, compactWithHooks(path, `--ready=echo port closed; test -e "$D/go"`, "--max-downtime=4s", "--metrics-file", filepath.Join(s.dir, "tamp.prom"))...)
	p.awaitOutput(`the ready command does not pass yet \(exit status 1\); waited \d+s of at most 5m0s\n(?s:.*)its last output: port closed`)
	p.awaitOutput("the downtime limit of 4s has passed")
	s.write(t, "go", "")
	got := decode[record](p.awaitExit(0))
	downtime := got.Results[0].Result.Downtime
	if took := time.Since(began); downtime < 4*time.Second || downtime > took {
		t.Errorf("the downtime is %v, want from 4s to %v", downtime, took)
	}
	equal(t, "the longest downtime", got.LongestDowntime, downtime)
	equal(t, "the record has the output", strings.Contains(p.stdout.String(), "port closed"), false)
	_, sample, _ := strings.Cut(s.read("tamp.prom"), `tamp_downtime_seconds{file="tamp.prom"} `)
	exported, err := time.ParseDuration(strings.SplitN(sample, " ", 2)[0] + "s")
	if err != nil || (exported-downtime).Abs() > time.Microsecond {
		t.Errorf("the metrics file has a downtime of %v (%v), want %v", exported, err, downtime)
	}
	s.run(t, 0, "compact", path, "--stop=true", "--start=true").awaitOutput(`TIME +DOWNTIME\n\S+db( +[\d.]+ ?\w+){5}`)
}

func TestAnExecutorReportsTheDowntimeHoweverAJobEnds(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	bloatedStore(t, demo.Pebble, s.dir, "db")
	file := s.write(t, "tamp.yaml", "listen: 127.0.0.1:0\nhttp: 127.0.0.1:0\nstore:\n- table: a.b\n  path: db\n  ready-timeout: 3s\n"+
		"  stop: sleep 0.3\n  start: sleep 0.3\n  ready: echo hunter22; test ! -e unhealthy\n")
	served := s.start(t, "serve", "all", "--config", file)
	cluster := env{"NATS_URL=" + served.awaitOutput(`listening on (\S+)`)}
	atLeast := func(what string, got, want time.Duration) {
		t.Helper()
		if got < want {
			t.Errorf("the downtime of %s is %v, want %v or more", what, got, want)
		}
	}

	p := cluster.start(t, "compact", "--cluster", slowRate)
	p.awaitOutput("db on local: compact")
	cancelled := decode[record](cluster.run(t, 0, "cancel", "--json", p.awaitOutput(`operation (\w+):`)))
	equal(t, "state", cancelled.State, messages.Cancelled)
	atLeast("a cancelled job", cancelled.LongestDowntime, 600*time.Millisecond)
	cluster.run(t, 0, "get", string(cancelled.ID)).awaitOutput(`downtime +\S.* at the longest`)

	result := decode[record](cluster.run(t, 0, "compact", "--cluster", "--json")).Results[0].Result
	atLeast("a successful job", result.Downtime, result.Duration+600*time.Millisecond)

	s.write(t, "unhealthy", "")
	p = cluster.run(t, 1, "compact", "--cluster", "--json")
	atLeast("a failed job", decode[record](p).Results[0].Downtime, 3*time.Second)
	served.awaitOutput(`level=WARN msg="the ready command does not pass yet".* output=hunter22`)
	equal(t, "the record has the output", strings.Contains(p.stdout.String()+p.stderr.String(), "hunter22"), false)

	_, metrics := siteOf(served).get("/metrics")
	for _, outcome := range []string{"release", "success", "failure"} {
		equal(t, "downtimes counted as "+outcome, valueOf(t, metrics, `tamp_job_downtime_seconds_count{executor="local",outcome="`+outcome+`"}`), 1)
	}
	failed := valueOf(t, metrics, `tamp_job_downtime_seconds_sum{executor="local",outcome="failure"}`)
	atLeast("a failed job in the metrics", time.Duration(failed)*time.Second, 3*time.Second)
}
