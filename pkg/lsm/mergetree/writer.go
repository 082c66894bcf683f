package mergetree

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/buffer"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// Writer changes a tree. If a background compaction fails, the next method that would have
// applied its result returns that error, once. The tree is then unchanged by the
// compaction, and the call can be repeated.
type Writer struct{ t *Tree }

// Writer gives the tree's writer.
func (t *Tree) Writer() Writer { return Writer{t} }

// Write adds all of the rows at once or, with an error, none. It keeps no reference
// to them. When the buffer is full it flushes first, and at the stop trigger that
// waits for the running compaction.
func (w Writer) Write(ctx context.Context, rows ...row.Row) error {
	return w.write(ctx, 0, rows, w.t.options.Check)
}

// WriteAt is Write for rows that come from a log. The highest position so far is
// committed with them, so that Snapshot.Position says where to resume. A log cannot take
// back a row, so one whose time is unreadable or ambiguous is accepted, and never expires.
func (w Writer) WriteAt(ctx context.Context, position uint64, rows ...row.Row) error {
	return w.write(ctx, position, rows, w.t.options.CheckLogged)
}

func (w Writer) write(ctx context.Context, position uint64, rows []row.Row, check func(row.Row) error) error {
	t := w.t
	cost := int64(0)
	ignored := false
	for i, r := range rows {
		if err := check(r); err != nil {
			return fmt.Errorf("row %d: %w", i+1, err)
		}
		cost += buffer.Cost(r)
		ignored = ignored || t.options.Ignores(r.Kind)
	}
	if ignored {
		rows = slices.DeleteFunc(slices.Clone(rows), func(r row.Row) bool { return t.options.Ignores(r.Kind) })
	}
	for {
		full, err := t.buffer(rows, cost, position)
		if full == nil {
			return err
		}
		err = t.withWriteLock(ctx, func(ctx context.Context) error {
			if t.active != full { // another writer has made room
				return nil
			}
			return t.flushAndTrigger(ctx, false, false)
		})
		if err != nil {
			return err
		}
	}
}

// buffer adds rows to the active buffer. If they do not fit, it adds nothing and returns
// that buffer, which the caller must flush. An empty buffer takes any batch.
func (t *Tree) buffer(rows []row.Row, cost int64, position uint64) (full *buffer.Buffer, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current == nil {
		return nil, errClosed
	}
	if size := t.active.Size(); size > 0 && size+cost > t.options.BufferSize {
		return t.active, nil
	}
	t.active.Add(t.written.sequence, rows)
	t.written = writePoint{t.written.sequence + uint64(len(rows)), max(t.written.position, position)}
	return nil, nil
}

// Buffered is the memory, in bytes, that a flush would give back.
func (w Writer) Buffered() (size int64) {
	w.t.mu.RLock()
	defer w.t.mu.RUnlock()
	for _, b := range [...]*buffer.Buffer{w.t.active, w.t.frozen} {
		if b != nil {
			size += b.Size()
		}
	}
	return size
}

// Flush writes the buffer to level 0, and starts a compaction if one is due.
func (w Writer) Flush(ctx context.Context) error {
	return w.t.withWriteLock(ctx, func(ctx context.Context) error { return w.t.flushAndTrigger(ctx, false, false) })
}

// Compact flushes, waits for the running compaction, and starts a full one, or else
// whichever is due. It does not wait for that one: Sync does. While a full compaction
// is running, another is refused with store.CodeBusy.
func (w Writer) Compact(ctx context.Context, full bool) error {
	t := w.t
	return t.withWriteLock(ctx, func(ctx context.Context) error {
		if full && t.options.WriteOnly {
			return errWriteOnly
		}
		if full && t.task != nil && t.task.full && !t.task.ended() {
			return store.Errorf(store.CodeBusy, "a full compaction is running already; call Sync to wait for it")
		}
		if err := t.flush(ctx, true); err != nil {
			return err
		}
		return t.triggerAfterJob(ctx, func() bool { return full })
	})
}

var errWriteOnly = store.Errorf(store.CodeInvalid, "the table has the option write-only, which turns compaction off")

// Sync waits for the running compaction, and applies its result. It does not wait for a call of
// Tree.Compact that is keeping to a rate.
func (w Writer) Sync(ctx context.Context) error {
	return w.t.withWriteLock(ctx, func(ctx context.Context) error { return w.t.collect(ctx, true) })
}

// Pending is true while a compaction has yet to be applied, while level 0 awaits its
// lookups, and when compaction.optimization-interval has run out. Compact and Sync
// then get the work done.
func (w Writer) Pending() bool {
	t := w.t
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.current == nil || t.options.WriteOnly {
		return false
	}
	return t.task != nil || t.current.AwaitsLookup(&t.options) || t.strategy.Overdue(t.current.Levels, t.config.Now())
}

// TrimChangelog lets the next commit drop the changelog files that end at or before
// position. Until then a tree keeps its whole changelog.
func (w Writer) TrimChangelog(position uint64) {
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	_, end := w.t.snapshot.Changelog()
	w.t.trimmed = max(w.t.trimmed, min(position, end))
}

// Commit makes durable every write that came before it. The identifier is the
// caller's, and not negative. If full-compaction.delta-commits divides it, or that
// option applies and it is the largest int64, the commit compacts fully first.
//
// After an error the commit may or may not have happened; repeating it settles that.
func (w Writer) Commit(ctx context.Context, id int64) (s Snapshot, err error) {
	if id < 0 {
		return s, store.Errorf(store.CodeInvalid, "commit identifier %d is negative", id)
	}
	t := w.t
	o := &t.options
	batch := id == math.MaxInt64
	full := o.DeltaCommits > 0 && (batch || id%o.DeltaCommits == 0)
	wait := full || batch || o.CommitWaitsForLookup()
	err = t.withWriteLock(ctx, func(ctx context.Context) error {
		if err := t.flush(ctx, wait); err != nil {
			return err
		}
		if !wait {
			t.trigger(false)
		} else if err := t.triggerAfterJob(ctx, func() bool { return full && !t.current.AllInTopLevel() }); err != nil {
			return err
		}
		if err := t.collect(ctx, wait || o.ForceCompactOnCommit || t.current.CommitWaits(o)); err != nil {
			return err
		}
		s, err = t.commit(id)
		return err
	})
	return s, err
}

// commit trims the changelog, saves the current version as the snapshot with that id, and
// releases the versions of earlier commits. The caller holds writeLock.
func (t *Tree) commit(id int64) (Snapshot, error) {
	t.mu.RLock()
	trim := edit{trimmed: t.trimmed}
	lastFull := t.strategy.LastFull
	t.mu.RUnlock()
	if err := t.install(&trim, nil); err != nil {
		return Snapshot{}, err
	}
	v := t.current
	s := Snapshot{manifest{
		ID: id, Position: t.flushed.position, Sequence: t.flushed.sequence, Options: t.snapshot.m.Options, Layout: t.layout,
		Files: v.Files(), Changelog: v.changelog, ChangelogStart: v.changelogStart, LeftOut: t.leftOut,
	}}
	if !lastFull.IsZero() {
		s.m.LastFull = lastFull.UnixMilli()
	}
	if err := t.directory.save(s); err != nil {
		t.unconfirmed = append(t.unconfirmed, v.hold())
		return Snapshot{}, fmt.Errorf("commit to %s: %w", t.directory.path, err)
	}
	t.mu.Lock()
	replaced := append([]*version{t.committed}, t.unconfirmed...)
	t.committed = v.hold()
	t.snapshot = s
	t.unconfirmed = nil
	t.mu.Unlock()
	for _, old := range replaced {
		old.release()
	}
	return s, nil
}
