//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
)

// The commands of docs/guides/hooks.md. The file etcd.sh holds a member's own flags.
const (
	etcdStop   = `kill $(cat etcd.pid)`
	etcdStart  = `sh etcd.sh >>etcd.log 2>&1 & echo $! >etcd.pid`
	etcdReady  = `etcdctl --endpoints %s endpoint health`
	etcdLeads  = `etcdctl --endpoints %s endpoint status | cut -d, -f5 | grep -q true`
	etcdConfig = `id: %s
data: state
no-tables: true
store:
  - table: etcd.main
    path: data/member/snap/db
    group: etcd
    max-downtime: 2m
    stop: echo $PWD >>../order; ` + etcdStop + `
    start: ` + etcdStart + `
    ready: ` + etcdReady + `
    leads: ` + etcdLeads + "\n"
)

func loopbackURL(t *testing.T) string {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	testutil.Must(t, free.Close())
	return "http://" + free.Addr().String()
}

func etcdctl(endpoints string, args ...string) (string, error) {
	out, err := exec.Command("etcdctl", append([]string{"--endpoints", endpoints}, args...)...).Output()
	return string(out), err
}

// startEtcd runs a member in each directory, and gives their endpoints.
func startEtcd(t *testing.T, dirs []string) (endpoints []string) {
	t.Helper()
	var peers []string
	for _, dir := range dirs {
		peers = append(peers, filepath.Base(dir)+"="+loopbackURL(t))
		endpoints = append(endpoints, loopbackURL(t))
	}
	for i, dir := range dirs {
		name, peer, _ := strings.Cut(peers[i], "=")
		testutil.Must(t, os.Mkdir(dir, 0o700))
		testutil.Must(t, os.WriteFile(filepath.Join(dir, "etcd.sh"), fmt.Appendf(nil, "exec etcd --name %s --data-dir data --initial-cluster %s "+
			"--listen-peer-urls %[3]s --initial-advertise-peer-urls %[3]s --listen-client-urls %[4]s --advertise-client-urls %[4]s",
			name, strings.Join(peers, ","), peer, endpoints[i]), 0o600))
		start := exec.Command("sh", "-c", etcdStart)
		start.Dir = dir
		testutil.Must(t, start.Run())
		t.Cleanup(func() {
			content, _ := os.ReadFile(filepath.Join(dir, "etcd.pid"))
			if pid, err := strconv.Atoi(strings.TrimSpace(string(content))); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		})
	}
	return endpoints
}

func TestRollingCompactionOfEtcdUnderWrites(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"etcd", "etcdctl"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip(tool + " is not installed")
		}
	}
	root := t.TempDir()
	dirs := []string{filepath.Join(root, "m1"), filepath.Join(root, "m2"), filepath.Join(root, "m3")}
	endpoints := startEtcd(t, dirs)
	all := strings.Join(endpoints, ",")
	ask := func(endpoints string, args ...string) (out string) {
		t.Helper()
		eventually(t, "etcdctl "+args[0]+" passes", func() bool {
			var err error
			out, err = etcdctl(endpoints, args...)
			return err == nil
		})
		return out
	}
	cluster := env{"NATS_URL=" + natstest.Single(t).URL()}
	cluster.start(t, "serve", "planner")
	cluster.start(t, "serve", "tracker")
	ask(all, "endpoint", "health")
	const revisions = 20
	for range revisions {
		ask(all, "put", "big", strings.Repeat("x", 100_000))
	}
	ask(all, "compact", "--physical", strconv.Itoa(revisions))
	for i, dir := range dirs {
		file := filepath.Join(dir, "tamp.yaml")
		testutil.Must(t, os.WriteFile(file, fmt.Appendf(nil, etcdConfig, filepath.Base(dir), endpoints[i], endpoints[i]), 0o600))
		cluster.start(t, "serve", "executor", "--config", file).awaitOutput("msg=ready")
	}
	leader := slices.IndexFunc(endpoints, func(endpoint string) bool {
		return exec.Command("sh", "-c", fmt.Sprintf(etcdLeads, endpoint)).Run() == nil
	})
	if leader < 0 {
		t.Fatal("the leads command passes for no member")
	}

	job := cluster.start(t, "compact", "--database=etcd", "--verify", "--json")
	var acknowledged []string
	tried := 0
	for ended := false; !ended; tried++ {
		select {
		case <-job.ended:
			ended = true
		default:
		}
		key := fmt.Sprint("key-", tried)
		if _, err := etcdctl(all, "put", key, "v"); err == nil {
			acknowledged = append(acknowledged, key)
		}
	}
	got := decode[record](job.awaitExit(0))
	t.Logf("%+v; %d of %d writes acknowledged", got.Bytes, len(acknowledged), tried)
	equal(t, "counts", got.Buckets, messages.Counts{Total: 3, Succeeded: 3})
	if got.Bytes.After > got.Bytes.Before/2 || len(acknowledged) < 2 {
		t.Errorf("got %+v and %d writes, want half the size and at least 2 writes", got.Bytes, len(acknowledged))
	}
	order, err := os.ReadFile(filepath.Join(root, "order"))
	testutil.Must(t, err)
	if stops := strings.Fields(string(order)); len(stops) != 3 || filepath.Base(stops[2]) != filepath.Base(dirs[leader]) {
		t.Errorf("stopped %v; want each once, and %s last", stops, dirs[leader])
	}

	for _, endpoint := range endpoints {
		keys := strings.Fields(ask(endpoint, "get", "--prefix", "key-", "--keys-only"))
		if lost := slices.DeleteFunc(slices.Clone(acknowledged), func(key string) bool { return slices.Contains(keys, key) }); len(lost) > 0 {
			t.Errorf("%s has lost %v", endpoint, lost)
		}
	}
	var hashes []struct{ HashKV struct{ Hash uint32 } }
	testutil.Must(t, json.Unmarshal([]byte(ask(all, "endpoint", "hashkv", "-w", "json")), &hashes))
	if len(hashes) != 3 || hashes[0].HashKV.Hash == 0 || len(slices.Compact(slices.Clone(hashes))) != 1 {
		t.Errorf("the members' hashes are %v, want three equal ones", hashes)
	}
}
