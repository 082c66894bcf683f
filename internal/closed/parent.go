package closed

import (
	"context"
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/tamp/tamp/internal/text"
	"github.com/tamp/tamp/pkg/store"
)

// cancelGrace is how long a cancelled child may take to close its store before
// it is killed. It is shorter than the minute that an operation waits.
const cancelGrace = 30 * time.Second

// runInChild returns only when the child has ended.
func runInChild(ctx context.Context, path string, t task, onProgress func(store.Progress)) (outcome, error) {
	binary, err := ownBinary()
	if err != nil {
		return outcome{}, cannotStart(err)
	}
	var lastWords head
	cmd := exec.CommandContext(ctx, binary, ChildCommand, path)
	cmd.Args[0] = os.Args[0]
	cmd.Stderr = &lastWords
	cmd.SysProcAttr = ownProcessGroup()
	cmd.WaitDelay = cancelGrace
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return outcome{}, cannotStart(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return outcome{}, cannotStart(err)
	}
	orders := gob.NewEncoder(stdin)
	// The task fits the pipe's buffer, and so is there before any cancel.
	if err := orders.Encode(order{Task: t}); err != nil {
		return outcome{}, cannotStart(err)
	}
	cmd.Cancel = func() error { return orders.Encode(order{Cancel: true}) }
	if err := cmd.Start(); err != nil {
		if ctx.Err() != nil {
			return outcome{}, ctx.Err()
		}
		return outcome{}, cannotStart(err)
	}

	last := readReports(gob.NewDecoder(stdout), onProgress)
	if !last.Final {
		_ = cmd.Process.Kill() // in case it lives on, and only its reports broke
	}
	waitErr := cmd.Wait()
	switch {
	case last.Final && last.Code == "":
		return last.Outcome, nil
	case ctx.Err() != nil && (!last.Final || last.Code == store.CodeCancelled):
		return outcome{}, ctx.Err()
	case last.Final:
		return outcome{}, store.Errorf(last.Code, "%s", last.Message)
	}
	return outcome{}, crashError(waitErr, string(lastWords))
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

func cannotStart(err error) error {
	return store.Errorf(store.CodeInternal, "start a process to open the store: %w", err)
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
