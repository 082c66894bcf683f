package mergetree

import (
	"context"
	"fmt"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
)

// task is the tree's one background compaction, from its start until it is collected.
type task struct {
	full bool
	// owned is set when a caller of Tree.Compact waits for it, and gets its error.
	owned bool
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

// trigger starts the compaction that is due, unless one is uncollected.
func (t *Tree) trigger(full bool) {
	if t.task != nil || t.options.WriteOnly {
		return
	}
	rules := levels.RulesAt(&t.options, t.config.Now())
	pick := t.pick(rules, full)
	if pick.Runs == 0 {
		return
	}
	c := compaction{tree: t, spec: t.spec(pick.Output), horizon: rules.Horizon}
	plan := rules.Plan(t.current.Levels, pick)
	t.launch(&task{full: full}, func(from *version) (edit, error) { return c.run(t.alive, from, plan) })
}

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

func (t *Tree) launch(k *task, work func(from *version) (edit, error)) {
	k.done = make(chan struct{})
	t.mu.Lock()
	t.task = k
	t.mu.Unlock()
	from := t.current.hold()
	go func() {
		defer close(k.done)
		defer from.release()
		defer func() {
			if p := recover(); p != nil { // nobody else could, and it would end the owner's process
				k.err = fmt.Errorf("the compaction panicked: %v", p)
			}
		}()
		k.result, k.err = work(from)
	}()
}

// collect applies the task's result, and frees its slot.
func (t *Tree) collect(ctx context.Context, wait bool) error {
	k := t.task
	if k == nil || !wait && !k.ended() {
		return nil
	}
	select {
	case <-k.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer k.result.release()
	if err := t.install(&k.result, func() { t.task = nil }); err != nil {
		return err
	}
	if k.err != nil && !k.owned {
		return fmt.Errorf("a compaction failed, and will be tried again: %w", k.err)
	}
	return nil
}

// install applies an edit. Readers see it together with what also does.
func (t *Tree) install(e *edit, also func()) error {
	next, err := t.current.apply(e)
	if err != nil {
		return err
	}
	t.mu.Lock()
	old := t.current
	if t.current = next; also != nil {
		also()
	}
	t.mu.Unlock()
	old.release()
	return nil
}
