package external

import (
	"context"
	"encoding/gob"
	"os"
	"os/signal"
	"syscall"

	"github.com/tamp/tamp/pkg/store"
)

// ChildCommand is the first argument of a child process; the second is the
// store's path. It carries the protocol's version because, where the running
// binary cannot be named, an upgrade may have replaced it.
const ChildCommand = "store-job-v1"

// order goes to the child's standard input: a task, or a cancel, which is for good.
type order struct {
	Task   task
	Cancel bool
}

// report comes from the child's standard output: progress, and a Final one for each task.
type report struct {
	Progress store.Progress
	Final    bool
	Outcome  outcome
	Code     store.Code
	Message  string
	Remedy   store.Remedy
}

// RunChild is the whole life of a child process, which lasts until its parent
// ends it or dies. It returns the exit status.
func RunChild(path string) int {
	// A service manager signals every process of a unit, but whether to drain
	// or to cancel is for the parent to say.
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	orders, reports := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	os.Stdout = os.Stderr // a library's stray print must not reach the reports

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	latest, final := make(chan store.Progress, 1), make(chan report)
	go func() {
		for {
			var next order
			switch err := orders.Decode(&next); {
			case err != nil:
				// Only the parent's death closes the pipe. Pebble recovers from an
				// exit at any instant, and the store's lock must not outlive tamp.
				os.Exit(1)
			case next.Cancel:
				cancel()
			default:
				go func() { final <- work(ctx, path, next.Task, latest) }()
			}
		}
	}()
	for {
		var next report
		select {
		case next.Progress = <-latest:
		case next = <-final:
		}
		if reports.Encode(next) != nil {
			return 1
		}
	}
}

func work(ctx context.Context, path string, t task, latest chan store.Progress) report {
	done := report{Final: true}
	found, _, err := recognize(path)
	if err == nil {
		done.Outcome, err = t.run(ctx, path, found, func(p store.Progress) {
			select { // replace what a slow parent has not read
			case <-latest:
			default:
			}
			latest <- p
		})
	}
	// This is done here too, because the parent gets only the text of the bytes needed.
	done.Outcome, err = t.withRemedies(path, done.Outcome, err)
	if err != nil {
		done.Code, done.Message, done.Remedy = store.CodeOf(err), err.Error(), store.RemedyOf(err)
	}
	return done
}
