//go:build linux

package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
)

// journalWriter adds steps to a journal in a child process. It prints each fact as a line of a
// store's name, a word and a number, for the ledger in the parent process.
type journalWriter struct {
	journal journal
	name    string
	step    int64
}

// resumeJournal verifies a journal, prints the result, and returns a writer for its next steps.
func resumeJournal(name string, j journal) (*journalWriter, error) {
	step, wrong, err := verifyJournal(j)
	if err != nil {
		return nil, err
	}
	fmt.Println(name, "opened", step)
	fmt.Println(name, "wrong", wrong)
	return &journalWriter{journal: j, name: name, step: step}, nil
}

// writeSteps writes n steps, and prints each one that the store has acknowledged.
func (w *journalWriter) writeSteps(n int) error {
	for range n {
		if err := w.journal.apply(changesOf(w.step + 1)); err != nil {
			return err
		}
		w.step++
		fmt.Println(w.name, "acknowledged", w.step)
	}
	return nil
}

// ledger is what the parent process knows of the journals that one child keeps in dir. It is in
// the parent's memory, so no fault can make it forget an acknowledged step.
type ledger struct {
	*totals
	dir string

	mu           sync.Mutex
	acknowledged map[string]int64
	compactions  int64
	goroutines   int64
}

func newLedger(t *totals, dir string) *ledger {
	return &ledger{totals: t, dir: dir, acknowledged: map[string]int64{}}
}

// handleLine records one line of the child's output, and reports a loss if the line shows one.
func (l *ledger) handleLine(line string) {
	var name, what string
	var n int64
	_, _ = fmt.Sscan(line, &name, &what, &n)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case what == "acknowledged":
		l.acknowledged[name] = n
	case what == "opened" && n < l.acknowledged[name]:
		l.reportLoss("%s in %s is at step %d, want at least the acknowledged step %d", name, l.dir, n, l.acknowledged[name])
	case what == "wrong" && n > 0:
		l.reportLoss("%s in %s has %d wrong keys, want none", name, l.dir, n)
	case what == "compacted":
		l.compactions += n
	case what == "left":
		l.goroutines += n
	}
}

// await waits until holds returns true. It calls holds with l.mu locked.
func (l *ledger) await(ctx context.Context, holds func() bool) error {
	for {
		l.mu.Lock()
		done := holds()
		l.mu.Unlock()
		if done {
			return nil
		}
		if err := wait.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// verify checks a journal of a child that has stopped.
func (l *ledger) verify(name string, j journal) error {
	last, wrong, err := verifyJournal(j)
	if err != nil {
		return err
	}
	l.checked.Add(last)
	l.handleLine(fmt.Sprintln(name, "opened", last))
	l.handleLine(fmt.Sprintln(name, "wrong", wrong))
	return nil
}
