//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// hookedService is a service whose commands only note that they have run, in the directory $D.
type hookedService struct {
	env
	dir string
}

const noteStop, noteStart = `echo stop >>"$D/steps"`, `echo start >>"$D/steps"`

func newHookedService(t *testing.T) hookedService {
	t.Helper()
	dir := t.TempDir()
	return hookedService{env{"D=" + dir, "XDG_STATE_HOME=" + dir}, dir}
}

// compactWithHooks returns the arguments of a `tamp compact` whose hooks note each step.
func compactWithHooks(args ...string) []string {
	return slices.Concat([]string{"compact", "--json", "--stop", noteStop, "--start", noteStart}, args)
}

func (s hookedService) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(s.dir, name))
	return strings.Join(strings.Fields(string(content)), " ")
}

func (s hookedService) write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(s.dir, name)
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestOneStopCoversAllPaths(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	a := bloatedStore(t, demo.Pebble, s.dir, "a")
	b := bloatedStore(t, demo.Bolt, s.dir, "b")
	s.run(t, 0, compactWithHooks(a, b, "--dry-run")...)
	s.run(t, 0, compactWithHooks(a, b, "--min-garbage=99%")...).awaitOutput("no store needs the service stopped")
	s.run(t, 1, compactWithHooks(a, b+"-missing")...)
	s.run(t, 2, compactWithHooks("--cluster")...).awaitOutput("no command travels")
	s.run(t, 2, "compact", a, "--stop", noteStop).awaitOutput("both --stop and --start")
	equal(t, "steps", s.read("steps"), "")

	owner, err := bbolt.Open(b, 0o600, nil)
	testutil.Must(t, err)
	p := s.start(t, compactWithHooks(a, b, "--min-garbage=30%")...)
	eventually(t, "the stop has run", func() bool { return s.read("steps") == "stop" })
	testutil.Must(t, owner.Close())
	equal(t, "counts", decode[record](p.awaitExit(0)).Buckets, messages.Counts{Total: 2, Succeeded: 2})
	equal(t, "steps", s.read("steps"), "stop start")
}

func TestSignalsAndTheDowntimeLimitStartTheService(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	path := bloatedStore(t, demo.Pebble, s.dir, "db")
	p := s.start(t, compactWithHooks(path, slowRate)...)
	p.awaitOutput("db: compact")
	p.signal(syscall.SIGINT).signal(syscall.SIGTERM).awaitExit(130)
	equal(t, "steps", s.read("steps"), "stop start")

	s.run(t, 1, compactWithHooks(path, slowRate, "--max-downtime=4s")...).awaitOutput("downtime limit of 4s")
	equal(t, "steps", s.read("steps"), "stop start stop start")
}

func TestAnExecutorThatIsAskedTwiceToExitStartsTheService(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	bloatedStore(t, demo.Pebble, s.dir, "db")
	file := s.write(t, "tamp.yaml", "listen: 127.0.0.1:0\nstore:\n- table: a.b\n  path: db\n  stop: "+noteStop+"\n  start: "+noteStart)
	served := s.start(t, "serve", "all", "--config", file)
	s.start(t, "compact", "--cluster", slowRate, "--server", served.awaitOutput(`listening on (\S+)`)).awaitOutput("db on local: compact")
	served.signal(syscall.SIGINT).signal(syscall.SIGTERM).awaitExit(0)
	equal(t, "steps", s.read("steps"), "stop start")
}

func TestAReadyCommandThatNeverPassesFailsTheRun(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	p := s.run(t, 1, compactWithHooks(bloatedStore(t, demo.Bolt, s.dir, "db"), "--ready=echo refused; false # hunter22", "--ready-timeout=1s")...)
	p.awaitOutput("(?s)output=refused.*the ready command does not pass after 1s")
	got := decode[record](p)
	equal(t, "state", got.State, messages.Failed)
	equal(t, "code", got.Errors[0].Code, store.CodeUnavailable)
	equal(t, "the command is shown", strings.Contains(p.stdout.String()+p.stderr.String(), "hunter22"), false)
}

func TestTheRunAfterAKillStartsTheServiceFirst(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	path := bloatedStore(t, demo.Pebble, s.dir, "db")
	p := s.start(t, compactWithHooks(path, slowRate)...)
	p.awaitOutput("db: compact")
	p.signal(syscall.SIGKILL).awaitExit(-1)
	s.start(t, "compact", path, "--dry-run").awaitOutput("another run stopped the service")
	equal(t, "steps", s.read("steps"), "stop")

	// An executor does it too, with its own command, and even while NATS is down.
	file := s.write(t, "tamp.yaml", "id: e1\nstore:\n- {table: a.b, path: db, stop: 'false', start: 'echo own >>steps'}\n")
	s.run(t, 1, "serve", "executor", "--config", file).awaitOutput("not a NATS URL")
	equal(t, "steps", s.read("steps"), "stop own")

	// A stop command that outlives tamp ends before the start.
	p = s.start(t, compactWithHooks(path, "--stop", noteStop+`; until [ -e "$D/go" ] || [ ! -d "$D" ]; do sleep 0.1; done; echo stopped >>"$D/steps"`)...)
	eventually(t, "the stop has begun", func() bool { return s.read("steps") == "stop own stop" })
	p.signal(syscall.SIGKILL).awaitExit(-1)
	p = s.start(t, compactWithHooks("-r", s.dir)...)
	p.awaitOutput("an earlier run stopped the service")
	s.write(t, "go", "")
	p.awaitExit(0)
	equal(t, "steps", s.read("steps"), "stop own stop stopped start stop start")
}

func TestADaemonOutlivesTampAndItsCtrlC(t *testing.T) {
	t.Parallel()
	s := newHookedService(t)
	daemon := `(while echo noise && echo beat >>"$D/beats"; do sleep 0.05; done) & echo $! >"$D/pid"`
	p := s.start(t, compactWithHooks(bloatedStore(t, demo.Bolt, s.dir, "db"), "--start", daemon, `--ready=test -e "$D/go"`)...)
	eventually(t, "the daemon runs", func() bool { return s.read("pid") != "" })
	pid, err := strconv.Atoi(s.read("pid"))
	testutil.Must(t, err)
	t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
	p.signal(syscall.SIGINT).signal(syscall.SIGHUP)
	s.write(t, "go", "")
	p.awaitExit(0)
	beats := len(s.read("beats"))
	eventually(t, "the daemon has written more", func() bool { return len(s.read("beats")) > beats+5*len("beat ") })
}
