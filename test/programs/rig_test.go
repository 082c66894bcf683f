//go:build unix

// Package programs tests tamp against the real programs whose stores it compacts. Each test
// skips unless `make test-programs` has set the variable that names its program.
package programs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
)

const (
	repositoryRoot = "../.."
	// waitLimit is how long a test waits for anything.
	waitLimit = 90 * time.Second
)

// binDir holds the tamp binary, once a test has asked for it.
var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "tamp-programs-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(binDir)
	os.Exit(status)
}

var buildTamp = sync.OnceValue(func() error {
	build := exec.Command("go", "build", "-o", binDir, "./cmd/tamp")
	build.Dir = repositoryRoot
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build tamp: %w\n%s", err, out)
	}
	return nil
})

// shell runs commands in one directory, with tamp on the PATH and without the developer's settings.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// newShell returns a shell in a new directory. The directories in path come first on its PATH.
func newShell(t *testing.T, path ...string) shell {
	t.Helper()
	testutil.Must(t, buildTamp())
	dir := t.TempDir()
	path = slices.Concat([]string{binDir}, path, []string{os.Getenv("PATH")})
	return shell{t: t, dir: dir, env: []string{
		"PATH=" + strings.Join(path, ":"), "HOME=" + dir, "TMPDIR=" + os.TempDir(), "OTEL_SDK_DISABLED=true", "NATS_URL=nats://not a url",
	}}
}

// with returns the shell with more variables, each as NAME=VALUE.
func (s shell) with(variables ...string) shell {
	s.env = slices.Concat(s.env, variables)
	return s
}

// in returns the shell in another directory.
func (s shell) in(dir string) shell {
	s.dir = dir
	return s
}

// write creates a file in the shell's directory.
func (s shell) write(name, content string) {
	s.t.Helper()
	testutil.Must(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600))
}

// tamp runs tamp to its end, and requires the given exit status.
func (s shell) tamp(status int, args ...string) *process {
	s.t.Helper()
	return s.startTamp(args...).awaitExit(status)
}

// startTamp runs tamp in the background.
func (s shell) startTamp(args ...string) *process {
	s.t.Helper()
	return s.start(filepath.Join(binDir, "tamp"), args...)
}

// script runs shell commands, all of which must succeed.
func (s shell) script(commands string) *process {
	s.t.Helper()
	return s.start("sh", "-e", "-c", commands).awaitExit(0)
}

// start runs a program in the background, and kills it when the test ends.
func (s shell) start(program string, args ...string) *process {
	s.t.Helper()
	p := &process{t: s.t, cmd: exec.Command(program, args...), ended: make(chan struct{})}
	p.cmd.Dir = s.dir
	p.cmd.Env = s.env
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.WaitDelay = time.Second
	testutil.Must(s.t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // The status is in ProcessState.
		close(p.ended)
	}()
	s.t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // It may have ended.
		<-p.ended
	})
	return p
}

// process is a program that a test has started.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	ended          chan struct{}
}

// output returns all that the process has printed so far.
func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

// awaitExit waits for the process to end with the given status.
func (p *process) awaitExit(status int) *process {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(waitLimit):
		p.t.Fatalf("%s still runs, want it to end:\n%s", p.cmd, p.output())
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%s ended with status %d, want %d:\n%s", p.cmd, got, status, p.output())
	}
	return p
}

// awaitOutput waits until the process has printed a text.
func (p *process) awaitOutput(want string) *process {
	p.t.Helper()
	for deadline := time.Now().Add(waitLimit); !strings.Contains(p.output(), want); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("%s printed this, want %q:\n%s", p.cmd, want, p.output())
		}
	}
	return p
}

// prints requires that the output matches each regular expression.
func (p *process) prints(patterns ...string) *process {
	p.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(p.output()) {
			p.t.Errorf("%s printed this, want a match of %q:\n%s", p.cmd, pattern, p.output())
		}
	}
	return p
}

// interrupt does what Ctrl-C does.
func (p *process) interrupt() {
	p.t.Helper()
	testutil.Must(p.t, p.cmd.Process.Signal(syscall.SIGINT))
}

// decode returns the JSON document that a process printed.
func decode[T any](p *process) T {
	p.t.Helper()
	var value T
	if err := json.Unmarshal([]byte(p.stdout.String()), &value); err != nil {
		p.t.Fatalf("%s printed this, want JSON: %v\n%s", p.cmd, err, p.output())
	}
	return value
}

// lockedBuffer can be read while a process writes to it.
type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// eventually waits until a condition holds.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s, want that %s", waitLimit, what)
		}
	}
}

// recipe returns the first code block in the given language under a heading of a page of the
// manual, such as docs/guides/etcd.md.
func recipe(t *testing.T, page, heading, language string) string {
	t.Helper()
	content := string(testutil.Value(os.ReadFile(filepath.Join(repositoryRoot, page)))(t))
	_, section, _ := strings.Cut(content, "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	_, block, _ := strings.Cut(section, "```"+language+"\n")
	block, _, found := strings.Cut(block, "```")
	if !found {
		t.Fatalf("%s has no %s block under %q, want one", page, language, heading)
	}
	return block
}
