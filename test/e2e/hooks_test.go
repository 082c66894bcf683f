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

// steered is a service whose commands only note that they have run, in the directory $D.
type steered struct {
	env
	dir string
}

const noteStop, noteStart = `echo stop >>"$D/steps"`, `echo start >>"$D/steps"`

func newSteered(t *testing.T) steered {
	t.Helper()
	dir := t.TempDir()
	return steered{env{"D=" + dir, "XDG_STATE_HOME=" + dir}, dir}
}

func hooked(args ...string) []string {
	return slices.Concat([]string{"compact", "--json", "--stop", noteStop, "--start", noteStart}, args)
}

func (s steered) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(s.dir, name))
	return strings.Join(strings.Fields(string(content)), " ")
}

func (s steered) write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(s.dir, name)
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestOneStopCoversAllPaths(t *testing.T) {
	t.Parallel()
	s := newSteered(t)
	a, b := bloated(t, demo.Pebble, s.dir, "a"), bloated(t, demo.Bolt, s.dir, "b")
	s.run(t, 0, hooked(a, b, "--dry-run")...)
	s.run(t, 0, hooked(a, b, "--min-garbage=99%")...).says("no store needs the service stopped")
	s.run(t, 1, hooked(a, b+"-missing")...)
	s.run(t, 2, hooked("--cluster")...).says("no command travels")
	s.run(t, 2, "compact", a, "--stop", noteStop).says("both --stop and --start")
	equal(t, "steps", s.read("steps"), "")

	owner, err := bbolt.Open(b, 0o600, nil)
	testutil.Must(t, err)
	p := s.start(t, hooked(a, b, "--min-garbage=30%")...)
	eventually(t, "the stop has run", func() bool { return s.read("steps") == "stop" })
	testutil.Must(t, owner.Close())
	equal(t, "counts", decode[record](p.exits(0)).Buckets, messages.Counts{Total: 2, Succeeded: 2})
	equal(t, "steps", s.read("steps"), "stop start")
}

func TestSignalsAndTheDowntimeLimitStartTheService(t *testing.T) {
	t.Parallel()
	s := newSteered(t)
	path := bloated(t, demo.Pebble, s.dir, "db")
	p := s.start(t, hooked(path, slow)...)
	p.says("db: compact")
	p.signal(syscall.SIGINT).signal(syscall.SIGTERM).exits(130)
	equal(t, "steps", s.read("steps"), "stop start")

	s.run(t, 1, hooked(path, slow, "--max-downtime=4s")...).says("downtime limit of 4s")
	equal(t, "steps", s.read("steps"), "stop start stop start")
}

func TestAnExecutorThatIsToldTwiceToExitStartsTheService(t *testing.T) {
	t.Parallel()
	s := newSteered(t)
	bloated(t, demo.Pebble, s.dir, "db")
	file := s.write(t, "tamp.yaml", "listen: 127.0.0.1:0\nstore:\n- table: a.b\n  path: db\n  stop: "+noteStop+"\n  start: "+noteStart)
	served := s.start(t, "serve", "all", "--config", file)
	s.start(t, "compact", "--cluster", slow, "--server", served.says(`listening on (\S+)`)).says("db on local: compact")
	served.signal(syscall.SIGINT).signal(syscall.SIGTERM).exits(0)
	equal(t, "steps", s.read("steps"), "stop start")
}

func TestAReadyCommandThatNeverPassesFailsTheRun(t *testing.T) {
	t.Parallel()
	s := newSteered(t)
	p := s.run(t, 1, hooked(bloated(t, demo.Bolt, s.dir, "db"), "--ready=echo refused; false # hunter22", "--ready-timeout=1s")...)
	p.says("(?s)output=refused.*the ready command does not pass after 1s")
	got := decode[record](p)
	equal(t, "state", got.State, messages.Failed)
	equal(t, "code", got.Errors[0].Code, store.CodeUnavailable)
	equal(t, "the command is shown", strings.Contains(p.stdout.String()+p.stderr.String(), "hunter22"), false)
}

func TestTheRunAfterAKillStartsTheServiceFirst(t *testing.T) {
	t.Parallel()
	s := newSteered(t)
	path := bloated(t, demo.Pebble, s.dir, "db")
	p := s.start(t, hooked(path, slow)...)
	p.says("db: compact")
	p.signal(syscall.SIGKILL).exits(-1)
	s.start(t, "compact", path, "--dry-run").says("another run stopped the service")
	equal(t, "steps", s.read("steps"), "stop")

	// An executor does it too, with its own command, and even while NATS is down.
	file := s.write(t, "tamp.yaml", "id: e1\nstore:\n- {table: a.b, path: db, stop: 'false', start: 'echo own >>steps'}\n")
	s.run(t, 1, "serve", "executor", "--config", file).says("not a NATS URL")
	equal(t, "steps", s.read("steps"), "stop own")

	// A stop command that outlives tamp ends before the start.
	p = s.start(t, hooked(path, "--stop", noteStop+`; until [ -e "$D/go" ] || [ ! -d "$D" ]; do sleep 0.1; done; echo stopped >>"$D/steps"`)...)
	eventually(t, "the stop has begun", func() bool { return s.read("steps") == "stop own stop" })
	p.signal(syscall.SIGKILL).exits(-1)
	p = s.start(t, hooked("-r", s.dir)...)
	p.says("an earlier run stopped the service")
	s.write(t, "go", "")
	p.exits(0)
	equal(t, "steps", s.read("steps"), "stop own stop stopped start stop start")
}

func TestADaemonOutlivesTampAndItsCtrlC(t *testing.T) {
	t.Parallel()
	s := newSteered(t)
	daemon := `(while echo noise && echo beat >>"$D/beats"; do sleep 0.05; done) & echo $! >"$D/pid"`
	p := s.start(t, hooked(bloated(t, demo.Bolt, s.dir, "db"), "--start", daemon, `--ready=test -e "$D/go"`)...)
	eventually(t, "the daemon runs", func() bool { return s.read("pid") != "" })
	pid, err := strconv.Atoi(s.read("pid"))
	testutil.Must(t, err)
	t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
	p.signal(syscall.SIGINT).signal(syscall.SIGHUP)
	s.write(t, "go", "")
	p.exits(0)
	beats := len(s.read("beats"))
	eventually(t, "the daemon has written more", func() bool { return len(s.read("beats")) > beats+5*len("beat ") })
}
