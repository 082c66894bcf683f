package mergetree

import (
	"context"
	"fmt"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
)

// task is a background compaction, from its start until it is collected.
type task struct {
	full bool
	// forJob is set if a call of Tree.Compact waits for the task. That call reports the
	// task's error, so collect does not.
	forJob bool
	// result and err are set when done is closed. After an error the result is empty.
	done   chan struct{}
	result edit
	err    error
}

func (k *task) ended() bool {
	select {
	case <-k.done:
		return true
	default:
		return false
	}
}

// trigger starts a full compaction, or else the one that is due, if any. It does nothing
// while an earlier task has not been collected. The caller holds writeLock.
func (t *Tree) trigger(full bool) {
	if t.paced != nil {
		t.triggerBesideJob(full)
		return
	}
	if t.task != nil || t.options.WriteOnly {
		return
	}
	rules := levels.RulesAt(&t.options, t.config.Now())
	if pick := t.pick(rules, full); pick.Runs > 0 {
		t.compactInBackground(rules, pick, full)
	}
}

// compactInBackground makes the compaction of a pick the tree's task. The caller holds writeLock.
func (t *Tree) compactInBackground(rules levels.Rules, pick levels.Pick, full bool) {
	c := compaction{tree: t, spec: t.spec(pick.Output), expiredBefore: rules.ExpiredBefore}
	plan := rules.Plan(t.current.Levels, pick)
	t.launchTask(&task{full: full}, func(from *version) (edit, error) { return c.run(t.openCtx, from, plan) })
}

// pick chooses the runs for the next compaction, and updates the strategy's state.
func (t *Tree) pick(rules levels.Rules, full bool) levels.Pick {
	now := t.config.Now()
	t.mu.Lock() // for Pending, which reads the strategy
	defer t.mu.Unlock()
	if !full {
		return t.strategy.Pick(t.current.Levels, now)
	}
	t.strategy.LastFull = now
	return rules.Full(t.current.Levels)
}

// launchTask makes k the tree's task, and launches it.
func (t *Tree) launchTask(k *task, w work) {
	t.launch(k, w)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.task = k
}

// launch runs w on the current version in a new goroutine. The caller holds writeLock.
func (t *Tree) launch(k *task, w work) {
	k.done = make(chan struct{})
	from := t.current.hold()
	go func() {
		defer close(k.done)
		defer from.release()
		defer func() {
			if p := recover(); p != nil { // No caller can recover on this goroutine, so a panic would end the process.
				k.err = fmt.Errorf("the compaction panicked: %v", p)
			}
		}()
		k.result, k.err = w(from)
	}()
}

// collect installs the result of the background task, so that another can start. If the
// task is still running, collect waits for it only if wait is set. It does the same for a paced
// job, but never waits for one that still has its rate. The caller holds writeLock.
func (t *Tree) collect(ctx context.Context, wait bool) error {
	if t.paced != nil {
		if err := t.collectTask(ctx, t.paced.task, wait && t.awaitsJob(), func() { t.paced = nil }); err != nil {
			return err
		}
	}
	return t.collectTask(ctx, t.task, wait, func() { t.task = nil })
}

// collectTask is collect for one task, which may be nil. It calls forget when it installs the result.
func (t *Tree) collectTask(ctx context.Context, k *task, wait bool, forget func()) error {
	if k == nil || !wait && !k.ended() {
		return nil
	}
	select {
	case <-k.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer k.result.release()
	if err := t.install(&k.result, forget); err != nil {
		return err
	}
	if k.err != nil && !k.forJob {
		return fmt.Errorf("a compaction failed, and will be tried again: %w", k.err)
	}
	return nil
}

// install applies an edit to the current version. It calls update, if that is not nil,
// under the same lock, so that readers see both changes at once. The caller holds
// writeLock.
func (t *Tree) install(e *edit, update func()) error {
	next, err := t.current.apply(e)
	if err != nil {
		return err
	}
	t.mu.Lock()
	old := t.current
	t.current = next
	if update != nil {
		update()
	}
	t.mu.Unlock()
	old.release()
	return nil
}
