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
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
)

const keptSnapshots = 2

func (t *term) commitPeriodically() error {
	tick := time.NewTicker(min(t.options.CommitInterval, service.PollInterval))
	defer tick.Stop()
	var dueSince time.Time
	for {
		err := withToken(t.ctx, t.committing, func() error {
			errMend := t.mend()
			if !t.hasNews() {
				dueSince = time.Time{}
			} else if dueSince.IsZero() {
				dueSince = time.Now()
			}
			var err error
			if t.backlogIsFull() || !dueSince.IsZero() && time.Since(dueSince) >= t.options.CommitInterval {
				if _, err = t.snapshot(t.ctx, nil); err == nil {
					dueSince = time.Time{}
				}
			}
			// Also after a failure, or the last snapshot's changelog would wait for the next.
			errAfter := t.afterCommit()
			t.setProblem(cmp.Or(errMend, err, t.pins.publishFailure()))
			return errors.Join(errMend, err, errAfter)
		})
		if !errors.Is(err, errDeposed) {
			t.failures.Note(t.ctx, "cannot commit; trying again", err)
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

// hasNews is true when a snapshot would differ from the last one.
func (t *term) hasNews() bool {
	last := t.pins.latest().Snapshot
	return t.applied.Load() > last.Position() || t.tree.Writer().Pending() || t.attempted != nil ||
		t.pins.allPublished() && slices.ContainsFunc(last.Files(), func(f mergetree.File) bool { return f.Level < 0 })
}

// commit confirms a new snapshot, and gives its id.
func (t *term) commit(ctx context.Context, onProgress func(store.Progress)) (id int64, err error) {
	err = withToken(ctx, t.committing, func() error {
		if id, err = t.snapshot(ctx, onProgress); err == nil {
			t.failures.Note(t.ctx, "cannot finish a commit; trying again", t.afterCommit())
		}
		return err
	})
	return id, err
}

func (t *term) snapshot(ctx context.Context, onProgress func(store.Progress)) (int64, error) {
	id := t.head.Latest().ID + 1
	batches, size := t.backlog.Load(), t.backlogSize.Load()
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
		if commit.Close(); errors.Is(err, store.CodeDamaged) {
			t.end(err)
		} else if ctx.Err() == nil {
			t.setProblem(err)
		}
		return 0, err
	}
	next := t.head
	next.Snapshots, next.Problem = newestFirst(pointer, next.Snapshots), ""
	t.skips.moveTo(&next, commit.Snapshot.Position())
	// From here on the snapshot may be committed, so nothing of it is deleted unless a
	// later checked write shows that it is not.
	if err := t.confirm(next); err != nil {
		commit.Close()
		return 0, err
	}
	t.kept, t.attempted = newestFirst(namesOf(commit.Snapshot, pointer), t.kept), nil
	t.confirmed.Store(new(t.kept[0]))
	t.backlog.Add(-batches)
	t.backlogSize.Add(-size)
	t.pins.replace(id, commit)
	return id, nil
}

func newestFirst[T any](newest T, older []T) []T {
	return append([]T{newest}, older[:min(len(older), keptSnapshots-1)]...)
}

// upload stores the files that the snapshot store lacks, and then the snapshot.
func (t *term) upload(ctx context.Context, commit *mergetree.Commit, onProgress func(store.Progress)) (catalog.Snapshot, error) {
	s := commit.Snapshot
	pointer := catalog.Snapshot{
		ID: s.ID(), Store: t.snapshots.String(), Created: time.Now(),
		Object: fmt.Sprintf("%s%d-%s.snapshot", epochPrefix(t.epoch), s.ID(), rand.Text()[:10]),
	}
	progress := store.Progress{Phase: store.PhaseSnapshot}
	var missing []mergetree.File
	for _, f := range s.Files() {
		if pointer.Files, pointer.Bytes = pointer.Files+1, pointer.Bytes+f.Size; f.Level >= 0 {
			pointer.Records += f.Rows
		}
		if !t.stored[f.Name] {
			missing, progress.Total = append(missing, f), progress.Total+f.Size
		}
	}
	data, err := s.MarshalBinary()
	if err != nil {
		return pointer, err
	}
	return pointer, t.inTurn(ctx, func() error {
		for _, f := range missing {
			if onProgress != nil {
				onProgress(progress)
			}
			if err := t.store(ctx, f.Name, func() error { return t.uploadFile(ctx, commit, f) }); err != nil {
				return err
			}
			progress.Done += f.Size
		}
		return t.store(ctx, pointer.Object, func() error {
			return t.snapshots.Put(ctx, t.object(pointer.Object), bytes.NewReader(data), int64(len(data)))
		})
	})
}

// store repeats an upload for about as long as a NATS election takes.
func (t *term) store(ctx context.Context, name string, put func() error) error {
	for delay := service.PollInterval / 4; ; delay *= 2 {
		if !t.lease.Held() {
			return errDeposed
		}
		err := put()
		if err == nil {
			t.stored[name] = true
			return nil
		}
		if errors.Is(err, store.CodeDamaged) || delay > 4*service.PollInterval || wait.Sleep(ctx, delay) != nil {
			return fmt.Errorf("upload to %s: %w", t.snapshots, errors.Join(err, ctx.Err()))
		}
	}
}

// uploadFile keeps damage on the local disk out of a snapshot, while the log can still mend it.
func (t *term) uploadFile(ctx context.Context, commit *mergetree.Commit, f mergetree.File) error {
	file, err := commit.Open(f.Name)
	if err != nil {
		return err
	}
	sum := crc32.New(castagnoli)
	if err := errors.Join(t.snapshots.Put(ctx, t.object(f.Name), io.TeeReader(file, sum), f.Size), file.Close()); err != nil {
		return err
	}
	return checkSum(f, sum.Sum32())
}

// afterCommit does what only a confirmed snapshot allows. Each part can be repeated.
func (t *term) afterCommit() error {
	if t.ctx.Err() != nil || !t.lease.Held() {
		return errDeposed
	}
	var errTrim error
	if position := t.pins.latest().Snapshot.Position(); position > t.trimmed {
		if errTrim = withToken(t.ctx, t.trimming, func() error { return t.trim(t.id.LogSubject(), position) }); errTrim == nil {
			t.trimmed = position
		}
	}
	errPublish := t.publishChangelog()
	t.pins.setPublishFailure(errPublish)
	return errors.Join(errTrim, errPublish, t.deleteUnused())
}
