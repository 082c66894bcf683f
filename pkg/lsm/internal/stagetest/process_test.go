package stagetest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

// ownerVariable holds the settings of a test binary that has been started as an owner.
const ownerVariable = "TAMP_TEST_STAGE_OWNER"

func TestMain(m *testing.M) {
	settings := os.Getenv(ownerVariable)
	if settings == "" {
		os.Exit(m.Run())
	}
	if err := serve(settings); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// serve opens a store, and writes to it as the lines of its input say. It prints a line when the
// store is open and after each order, and closes the store at the end of its input.
func serve(settings string) (err error) {
	var w workload
	if err := json.Unmarshal([]byte(settings), &w.owner); err != nil {
		return err
	}
	if w.db, err = w.owner.open(); err != nil {
		return err
	}
	fmt.Println()
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		var seed uint64
		var steps int
		if _, err := fmt.Sscan(orders.Text(), &seed, &steps); err != nil {
			return err
		}
		if err := w.run(seed, steps); err != nil {
			return err
		}
		fmt.Println()
	}
	return w.close()
}

// process is an owner in another process.
type process struct {
	t       *testing.T
	command *exec.Cmd
	orders  io.WriteCloser
	answers *bufio.Scanner
	stderr  bytes.Buffer
	// pending counts the answers that have not been read.
	pending int
}

// start starts the owner, and waits until its store is open.
func (o owner) start(t *testing.T) *process {
	t.Helper()
	p := &process{t: t, command: exec.CommandContext(t.Context(), testutil.Value(os.Executable())(t)), pending: 1}
	// The race detector would otherwise wait for a second at each exit.
	p.command.Env = append(os.Environ(), ownerVariable+"="+string(testutil.Value(json.Marshal(o))(t)), "GORACE=atexit_sleep_ms=0")
	p.command.Stderr = &p.stderr
	p.orders = testutil.Value(p.command.StdinPipe())(t)
	p.answers = bufio.NewScanner(testutil.Value(p.command.StdoutPipe())(t))
	testutil.Must(t, p.command.Start())
	t.Cleanup(func() { _ = p.command.Wait() }) // The test's context has killed one that still ran.
	p.wait()
	return p
}

// write has the owner make steps of its workload, and does not wait for them.
func (p *process) write(seed uint64, steps int) {
	fmt.Fprintln(p.orders, seed, steps) // If the owner has died, the next call says why.
	p.pending++
}

// wait waits until the owner has carried out all orders.
func (p *process) wait() {
	p.t.Helper()
	for ; p.pending > 0; p.pending-- {
		if !p.answers.Scan() {
			p.t.Fatalf("the owner ended with %v, want it to go on:\n%s", p.command.Wait(), &p.stderr)
		}
	}
}

// stop has the owner close its store and exit.
func (p *process) stop() {
	p.t.Helper()
	p.wait()
	if err := errors.Join(p.orders.Close(), p.command.Wait()); err != nil {
		p.t.Fatalf("the owner ended with %v, want a clean exit:\n%s", err, &p.stderr)
	}
}

// kill ends the owner wherever it is.
func (p *process) kill() {
	p.t.Helper()
	testutil.Must(p.t, p.command.Process.Kill())
	if err := p.command.Wait(); p.stderr.Len() > 0 {
		p.t.Fatalf("the owner ended with %v, want it to run until the kill:\n%s", err, &p.stderr)
	}
}
