//go:build unix

package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
)

const waitTimeout = 90 * time.Second

// output is a buffer that a test can read while a process writes to it.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// process is a running tamp, in a process group of its own as under a shell.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
}

// env holds the variables that a test adds to those of tamp's processes.
type env []string

// start starts tamp with the variables of e, and kills it when the test ends.
func (e env) start(t *testing.T, args ...string) *process {
	t.Helper()
	return e.startBinary(t, "tamp", args...)
}

// startBinary is start for any build of tamp.
func (e env) startBinary(t *testing.T, binary string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command(binary, args...), ended: make(chan struct{})}
	p.cmd.Env = slices.Concat(os.Environ(), isolatedEnv(t.TempDir()), e)
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testutil.Must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.ended
		if t.Failed() {
			t.Logf("tamp %s\nstdout: %s\nstderr: %s", strings.Join(args, " "), &p.stdout, &p.stderr)
		}
	})
	return p
}

// run runs tamp to its end, and requires the given exit status.
func (e env) run(t *testing.T, status int, args ...string) *process {
	t.Helper()
	return e.start(t, args...).awaitExit(status)
}

// awaitExit waits for the process to end, and requires the given exit status.
func (p *process) awaitExit(status int) *process {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(waitTimeout):
		p.t.Fatalf("%v still runs, want exit status %d", p.cmd.Args, status)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%v: exit status %d, want %d", p.cmd.Args, got, status)
	}
	return p
}

// signal reaches the whole group, as the terminal's Ctrl-C does.
func (p *process) signal(sig syscall.Signal) *process {
	p.t.Helper()
	testutil.Must(p.t, syscall.Kill(-p.cmd.Process.Pid, sig))
	return p
}

// awaitOutput waits until the output matches, and returns the last group of the match.
func (p *process) awaitOutput(pattern string) string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(waitTimeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		over := false
		select {
		case <-p.ended:
			over = true
		default:
		}
		if match := re.FindStringSubmatch(p.stdout.String() + p.stderr.String()); match != nil {
			return match[len(match)-1]
		}
		if over {
			break
		}
	}
	p.t.Fatalf("%v printed no match; want output that matches %q", p.cmd.Args, pattern)
	return ""
}

// child is the process in which p has a Pebble store open.
func (p *process) child() int {
	p.t.Helper()
	out, err := exec.Command("pgrep", "-P", strconv.Itoa(p.cmd.Process.Pid)).Output()
	if statusOf(err) < 0 {
		p.t.Skip("pgrep is not installed")
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(out)))
	testutil.Must(p.t, err)
	return pid
}

// record is the JSON that a command prints about an operation, or its error.
type record struct {
	messages.Operation
	Results []messages.BucketStatus
	Error   messages.Error
}

// decode parses the process's standard output as JSON.
func decode[T any](p *process) (result T) {
	p.t.Helper()
	testutil.Must(p.t, json.Unmarshal([]byte(p.stdout.String()), &result))
	return result
}

// eventually waits until holds returns true, and fails the test after waitTimeout.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// bloatedStore makes a store with 1 MB of live data, whose content must be the same
// when the test ends.
func bloatedStore(t *testing.T, kind demo.Kind, path ...string) string {
	t.Helper()
	name := filepath.Join(path...)
	testutil.Must(t, demo.Bloat(t.Context(), kind, name, 4000))
	requireContentKept(t, kind, name)
	return name
}

// requireContentKept requires that the store has the same content when the test ends.
func requireContentKept(t *testing.T, kind demo.Kind, path string) {
	t.Helper()
	before, err := demo.Read(kind, path)
	testutil.Must(t, err)
	t.Cleanup(func() {
		if after, err := demo.Read(kind, path); err != nil || after != before {
			t.Errorf("%s held %v, and now %v (%v)", path, before, after, err)
		}
	})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}
