package external

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

// cancelGrace is how long a cancelled child may take to close its store before
// it is killed. It is shorter than the minute that an operation waits.
const cancelGrace = 30 * time.Second

// child is a process that runs tasks on one store, one after another. It has
// the store open only during a task.
type child struct {
	cmd     *exec.Cmd
	orders  *gob.Encoder
	reports *gob.Decoder
	stderr  head
}

func startChild(path string) (*child, error) {
	binary, err := ownBinary()
	if err != nil {
		return nil, err
	}
	c := &child{cmd: exec.Command(binary, ChildCommand, path)}
	c.cmd.Args[0] = os.Args[0]
	c.cmd.Stderr = &c.stderr
	c.cmd.SysProcAttr = ownProcessGroup()
	stdin, err := c.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, errors.Join(err, stdin.Close())
	}
	c.orders, c.reports = gob.NewEncoder(stdin), gob.NewDecoder(stdout)
	return c, c.cmd.Start()
}

// run has the child do t. After an error the child has ended.
func (c *child) run(ctx context.Context, t task, onProgress func(store.Progress)) (outcome, error) {
	// An order fails only if the child is dead, which its reports show too.
	_ = c.orders.Encode(order{Task: t})
	reported := make(chan report, 1)
	go func() { reported <- readReports(c.reports, onProgress) }()
	var last report
	select {
	case last = <-reported:
	case <-ctx.Done():
		_ = c.orders.Encode(order{Cancel: true})
		kill := time.AfterFunc(cancelGrace, func() { _ = c.cmd.Process.Kill() })
		last = <-reported
		kill.Stop()
	}
	if last.Final && last.Code == "" {
		return last.Outcome, nil
	}
	exit := c.end()
	switch {
	case ctx.Err() != nil && (!last.Final || last.Code == store.CodeCancelled):
		return outcome{}, ctx.Err()
	case last.Final:
		return outcome{}, store.WithRemedy(store.Errorf(last.Code, "%s", last.Message), last.Remedy)
	}
	return outcome{}, crashError(exit, string(c.stderr))
}

// end stops a child that has no task, and says how it ended.
func (c *child) end() error {
	_ = c.cmd.Process.Kill() // it may be dead already
	return c.cmd.Wait()
}

func readReports(reports *gob.Decoder, onProgress func(store.Progress)) report {
	for {
		var next report
		if reports.Decode(&next) != nil {
			return report{}
		}
		if next.Final {
			return next
		}
		onProgress(next.Progress)
	}
}

// ownBinary prefers the name that stays good after an upgrade replaced the file.
func ownBinary() (string, error) {
	const running = "/proc/self/exe"
	if _, err := os.Stat(running); err == nil {
		return running, nil
	}
	return os.Executable()
}

// crashError words the end of a child that gave no report.
func crashError(exit error, stderr string) error {
	words, _, _ := strings.Cut(strings.TrimSpace(stderr), "\ngoroutine ")
	words = strings.Join(strings.Fields(words), " ")
	code, advice := store.CodeInternal, "check the machine's memory and disk, and run again"
	switch lower := strings.ToLower(words); {
	case strings.Contains(lower, syscall.ENOSPC.Error()), strings.Contains(lower, "quota exceeded"):
		code, advice = store.CodeNoSpace, "make room and run again"
	case strings.Contains(lower, "corrupt"), strings.Contains(lower, "checksum"):
		code, advice = store.CodeDamaged, "restore the store from a backup or a replica"
	}
	how := fmt.Sprint(exit)
	if words != "" {
		how += ": " + text.Clip(words, 500)
	}
	return store.Errorf(code, "the process that had the store open ended early (%s); %s", how, advice)
}

// head keeps the start of a child's standard error, where a crash names its cause.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const limit = 16 << 10
	*h = append(*h, p[:min(len(p), limit-len(*h))]...)
	return len(p), nil
}
