package tablehost

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
)

// keptSnapshots is how many snapshots of a bucket stay in the snapshot store.
const keptSnapshots = 2

// commitPeriodically takes a snapshot whenever the commit interval has passed or the
// backlog is full, until the term ends.
func (t *term) commitPeriodically() error {
	period := min(t.definition.Parsed.CommitInterval, service.PollInterval)
	// Half a period is allowed for, or a tick that comes an instant early would double the wait.
	interval := t.definition.Parsed.CommitInterval - period/2
	tick := time.NewTicker(period)
	defer tick.Stop()
	var dueSince time.Time
	for {
		err := withSlot(t.ctx, t.commitLock, func() error {
			errRepair := t.repair()
			if !t.hasChanges() {
				dueSince = time.Time{}
			} else if dueSince.IsZero() {
				dueSince = time.Now()
			}
			var err error
			if t.backlogIsFull() || !dueSince.IsZero() && time.Since(dueSince) >= interval {
				if _, err = t.snapshot(t.ctx, nil); err == nil && t.awaitsFullCompaction() {
					dueSince = time.Now()
				} else if err == nil {
					dueSince = time.Time{}
				}
			}
			// This runs after a failure too, or the last snapshot's changelog would wait for the next.
			errAfter := t.afterCommit()
			t.setProblem(cmp.Or(errRepair, err, t.pins.publishFailure()))
			return errors.Join(errRepair, err, errAfter)
		})
		err = errors.Join(err, t.followCatalog())
		if !errors.Is(err, errDeposed) {
			t.bucket.failures.Note(t.ctx, "cannot commit; trying again", err)
		}
		t.pins.expire(time.Now())
		wake := t.commitNow
		if err != nil {
			wake = nil // not before the next tick
		}
		select {
		case <-t.ctx.Done():
			return nil
		case <-wake:
		case <-tick.C:
		}
	}
}

// hasChanges reports whether a new snapshot would differ from the last one.
func (t *term) hasChanges() bool {
	last := t.pins.latest().Snapshot
	return t.applied.Load() > last.Position() || t.tree.Writer().Pending() || t.attempted != nil || t.awaitsFullCompaction() ||
		t.pins.allPublished() && slices.ContainsFunc(last.Files(), func(f mergetree.File) bool { return f.Level < 0 })
}

// awaitsFullCompaction reports whether the last snapshot has rows that only a later one, which compacts
// fully, will put in the changelog. Snapshots then go on without writes.
func (t *term) awaitsFullCompaction() bool {
	o := &t.definition.Parsed
	return o.Producer == tableopts.FullCompaction && !o.WriteOnly &&
		slices.ContainsFunc(t.pins.latest().Snapshot.Files(), func(f mergetree.File) bool { return f.Level >= 0 && int64(f.Level) < o.Levels-1 })
}

// commit confirms a new snapshot, and gives its id.
func (t *term) commit(ctx context.Context, onProgress func(store.Progress)) (id int64, err error) {
	err = withSlot(ctx, t.commitLock, func() error {
		if id, err = t.snapshot(ctx, onProgress); err == nil {
			t.bucket.failures.Note(t.ctx, "cannot finish a commit; trying again", t.afterCommit())
		}
		return err
	})
	return id, err
}

// snapshot commits the tree, uploads it and confirms it in the bucket's head. The caller
// holds commitLock.
func (t *term) snapshot(ctx context.Context, onProgress func(store.Progress)) (int64, error) {
	id := t.head.Latest().ID + 1
	batches := t.backlog.Load()
	size := t.backlogSize.Load()
	if _, err := t.tree.Writer().Commit(ctx, id); err != nil {
		if ctx.Err() == nil {
			t.end(err)
		}
		return 0, err
	}
	commit, err := t.tree.Committed()
	if err != nil {
		return 0, err
	}
	pointer, err := t.upload(ctx, commit, onProgress)
	if err != nil {
		t.attempted = namesOf(commit.Snapshot, pointer)
		commit.Close()
		if errors.Is(err, store.CodeDamaged) {
			t.end(err)
		} else if ctx.Err() == nil {
			t.setProblem(err)
		}
		return 0, err
	}
	next := t.head
	next.Snapshots = newestFirst(pointer, next.Snapshots)
	next.Problem = ""
	t.skips.moveTo(&next, commit.Snapshot.Position())
	t.countLeftOut(&next, commit.Snapshot.LeftOut())
	// From here on the snapshot may be committed, so nothing of it is deleted unless a
	// later checked write shows that it is not.
	if err := t.confirm(next); err != nil {
		commit.Close()
		return 0, err
	}
	t.kept = newestFirst(namesOf(commit.Snapshot, pointer), t.kept)
	t.attempted = nil
	t.confirmed.Store(new(t.kept[0]))
	t.backlog.Add(-batches)
	t.backlogSize.Add(-size)
	t.pins.replace(id, commit)
	return id, nil
}

// countLeftOut adds to head the rows that the tree has left out since the last confirmed snapshot.
func (t *term) countLeftOut(head *catalog.Head, leftOut mergetree.LeftOut) {
	added := leftOut.Rows - t.pins.latest().Snapshot.LeftOut().Rows
	if added == 0 {
		return
	}
	key, _ := t.definition.Schema.KeyText(leftOut.Key) // The row was valid.
	head.Skipped += added
	head.LastSkipped = record.Reason(fmt.Sprintf("key %.80q: %s", key, leftOut.Reason))
}

// newestFirst puts newest before older, and keeps at most keptSnapshots.
func newestFirst[T any](newest T, older []T) []T {
	return append([]T{newest}, older[:min(len(older), keptSnapshots-1)]...)
}

// upload stores the snapshot's new files, and then the snapshot. It succeeds only after it has
// found all of the snapshot's files in the snapshot store, the older ones included.
func (t *term) upload(ctx context.Context, commit *mergetree.Commit, onProgress func(store.Progress)) (catalog.Snapshot, error) {
	s := commit.Snapshot
	pointer := catalog.Snapshot{
		ID: s.ID(), Store: t.session.snapshots.String(), Created: time.Now(),
		Object: fmt.Sprintf("%s%d-%s.snapshot", epochPrefix(t.epoch), s.ID(), rand.Text()[:10]),
	}
	progress := store.Progress{Phase: store.PhaseSnapshot}
	var missing []mergetree.File
	for _, f := range s.Files() {
		pointer.Files++
		pointer.Bytes += f.Size
		if f.Level >= 0 {
			pointer.Records += f.Rows
		}
		// A lost file of the last snapshot is left to ensureStored, which checks the local copy first.
		if !t.stored[f.Name] && (len(t.kept) == 0 || !slices.Contains(t.kept[0], f.Name)) {
			missing = append(missing, f)
			progress.Total += f.Size
		}
	}
	// The whole snapshot counts, because any of its files may have to be uploaded again.
	return pointer, t.session.withUploadSlot(ctx, pointer.Bytes, func() error {
		for _, f := range missing {
			if onProgress != nil {
				onProgress(progress)
			}
			if err := t.putWithRetry(ctx, f.Name, func() error { return t.uploadFile(ctx, commit, f) }); err != nil {
				return err
			}
			progress.Done += f.Size
		}
		if err := t.putWithRetry(ctx, pointer.Object, func() error { return t.uploadSnapshot(ctx, s, pointer.Object) }); err != nil {
			return err
		}
		return t.ensureStored(ctx, commit, namesOf(s, pointer))
	})
}

// putWithRetry runs put as retryUpload does, and records the file as stored.
func (t *term) putWithRetry(ctx context.Context, name string, put func() error) error {
	err := t.retryUpload(ctx, put)
	if err == nil {
		t.stored[name] = true
	}
	return err
}

// retryUpload runs a step of an upload until it succeeds, for about as long as a NATS election
// takes.
func (t *term) retryUpload(ctx context.Context, step func() error) error {
	const maxAttempts = 6
	backoff := wait.Backoff{First: service.PollInterval / 4, Max: 4 * service.PollInterval}
	for attempt := 1; ; attempt++ {
		if !t.session.lease.Held() {
			return errDeposed
		}
		err := step()
		if err == nil {
			return nil
		}
		if errors.Is(err, store.CodeDamaged) || attempt == maxAttempts || backoff.Sleep(ctx) != nil {
			return fmt.Errorf("upload to %s: %w", t.session.snapshots, errors.Join(err, ctx.Err()))
		}
	}
}

// uploadSnapshot uploads the object that lists a snapshot's files.
func (t *term) uploadSnapshot(ctx context.Context, s mergetree.Snapshot, name string) error {
	data, err := s.MarshalBinary()
	if err != nil {
		return err
	}
	return t.session.snapshots.Put(ctx, t.object(name), bytes.NewReader(data), int64(len(data)))
}

// uploadFile uploads a file and verifies its checksum. That keeps damage on the local disk
// out of a snapshot, while the log can still repair it.
func (t *term) uploadFile(ctx context.Context, commit *mergetree.Commit, f mergetree.File) error {
	file, err := commit.Open(f.Name)
	if err != nil {
		return err
	}
	sum := crc32.New(castagnoli)
	if err := errors.Join(t.session.snapshots.Put(ctx, t.object(f.Name), io.TeeReader(file, sum), f.Size), file.Close()); err != nil {
		return err
	}
	return checkSum(f, sum.Sum32())
}

// afterCommit trims the log, publishes the changelog and deletes unused files, all of
// which need a confirmed snapshot. Each step can be repeated.
func (t *term) afterCommit() error {
	if t.ctx.Err() != nil || !t.session.lease.Held() {
		return errDeposed
	}
	var errTrim error
	if position := t.pins.latest().Snapshot.Position(); position > t.trimmed {
		if errTrim = withSlot(t.ctx, t.session.trimSlots, func() error { return t.trim(t.bucket.id.LogSubject(), position) }); errTrim == nil {
			t.trimmed = position
		}
	}
	errPublish := t.publishChangelog()
	t.pins.setPublishFailure(errPublish)
	return errors.Join(errTrim, errPublish, t.deleteUnused())
}
