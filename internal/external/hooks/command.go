package hooks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/base/text"
)

// maxOutput is how much of the end of a command's output is kept, in bytes.
const maxOutput = 2000

var errTooSlow = errors.New("it did not end in time")

// shell gives a command a session of its own, out of reach of the terminal's signals.
func (c Commands) shell(ctx context.Context, command string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	cmd.Dir, cmd.SysProcAttr = c.Dir, ownSession()
	return cmd
}

// run kills the command, with all that it started, at the limit or the end of ctx.
func (c Commands) run(ctx context.Context, command string, limit time.Duration, inherit []*os.File) (output string, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var out tail
	cmd := c.shell(ctx, command)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &out, &out, inherit
	cmd.Cancel = func() error { return killGroup(cmd.Process) }
	cmd.WaitDelay = time.Second
	err = cmd.Run()
	switch {
	case errors.Is(err, exec.ErrWaitDelay): // it passed, and left a process behind
		err = nil
	case err != nil && ctx.Err() != nil:
		err = errTooSlow
	}
	return out.String(), err
}

// parse has the shell read a command, and run none of it. The command comes as input,
// where every shell heeds -n and counts its lines from 1.
func (c Commands) parse(ctx context.Context, command string) (output string, err error) {
	ctx, cancel := context.WithTimeout(ctx, tryLimit)
	defer cancel()
	var out tail
	cmd := c.shell(ctx, "exec /bin/sh -n")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(command), &out, &out
	err = cmd.Run()
	if err != nil && ctx.Err() != nil {
		err = errTooSlow
	}
	return out.String(), err
}

// CheckSyntax says why the shell could not run a command. It leaves out the shell's own
// complaint, which may quote the command.
func CheckSyntax(ctx context.Context, command string) error {
	_, err := Commands{}.parse(ctx, command)
	if _, refused := errors.AsType[*exec.ExitError](err); refused {
		return errors.New("the shell cannot read this command; check its quotes and brackets, or ask `sh -n` what is wrong")
	} else if err != nil {
		return fmt.Errorf("commands need /bin/sh: %w", err)
	}
	return nil
}

// relayScript copies a start command's output to tamp while tamp listens, and then
// discards it. A daemon that wrote to tamp itself would die of SIGPIPE after tamp's
// exit, and one that wrote to a file of tamp's would fill the disk.
const relayScript = "command -p cat; command -p cat >/dev/null"

// launch runs a command that may leave a daemon behind, and so never kills it.
func (c Commands) launch(command string, limit time.Duration) (output string, err error) {
	var out tail
	cmd := c.shell(context.Background(), command)
	sink, drained, stopReading := startRelay(&out)
	defer stopReading()
	if sink != nil {
		cmd.Stdout, cmd.Stderr = sink, sink
	}
	err = cmd.Start()
	_ = sink.Close() // the command has its own copy
	if err != nil {
		return "", err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err = <-ended:
	case <-time.After(limit):
		return out.String(), errTooSlow
	}
	outputWait := 50 * time.Millisecond
	if err != nil { // the output is worth a longer wait
		outputWait = time.Second
	}
	select {
	case <-drained:
	case <-time.After(outputWait):
	}
	return out.String(), err
}

// startRelay gives a nil sink if there can be no relay: the start matters more
// than its output.
func startRelay(to io.Writer) (sink *os.File, drained <-chan struct{}, stopReading func()) {
	source, sink, err := os.Pipe()
	if err != nil {
		return nil, nil, func() {}
	}
	defer source.Close() //nolint:errcheck // the relay has its own copy
	relay := Commands{Dir: "/"}.shell(context.Background(), relayScript)
	relay.Stdin = source
	relayed, err := relay.StdoutPipe()
	if err == nil {
		err = relay.Start()
	}
	if err != nil {
		_ = sink.Close()
		return nil, nil, func() {}
	}
	done := make(chan struct{})
	go func() {
		_, _ = io.Copy(to, relayed) // until the end of the output, or stopReading
		close(done)
		_ = relay.Wait()
	}()
	return sink, done, func() { _ = relayed.Close() }
}

// tail keeps the end of a command's output, where it names the cause of a failure.
type tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(len(t.kept)-maxOutput, 0):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return text.Clip(strings.Join(strings.Fields(string(t.kept)), " "), maxOutput)
}
