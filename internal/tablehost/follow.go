package tablehost

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/jetstream/feed"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// follow applies the log, to which pkg/client/write.go appends, to the tree until the term
// ends. While the tree's stop trigger blocks it, the log fills up and in turn blocks the
// writers.
func (t *term) follow() error {
	batches := t.bucket.id.LogSubject()
	barriers := t.bucket.id.BarrierSubject()
	source := feed.Feed{
		Stream:      streams.Log(t.bucket.table.ID),
		Subjects:    []string{t.bucket.id.LogFilter()},
		Next:        t.applied.Load() + 1,
		IdleTimeout: 5 * time.Minute,
		OpenSlots:   t.session.consumerSlots,
	}
	var rows []row.Row
	for t.ctx.Err() == nil {
		// Thousands of quick heartbeats keep NATS busy, and each late one costs a new consumer.
		if t.bucket.wide.Load() {
			source.Heartbeat = 6 * time.Second
		}
		err := source.Follow(t.ctx, t.session.clusterState.JS, func(msg jetstream.Msg, sequence uint64) (err error) {
			switch msg.Subject() {
			case barriers:
				err = t.onBarrier(msg.Data(), sequence)
			case batches:
				rows, err = t.apply(msg.Data(), sequence, rows[:0])
				clear(rows) // they hold the message
			}
			if err == nil {
				t.followed.Store(sequence)
				t.followedMore.Set()
			}
			return err
		})
		if err != nil && !errors.Is(err, feed.ErrInterrupted) {
			return err
		}
		if errors.Is(err, store.CodeUnsupported) {
			t.bucket.failures.Note(t.ctx, "cannot follow the log; trying again", err)
		}
		t.bucket.log.Debug("following the log anew", "reason", err)
		_ = wait.Sleep(t.ctx, service.PollInterval/10) // The loop condition checks the context.
	}
	return nil
}

// apply writes the valid rows of a batch to the tree, and counts the others as skipped. It
// returns scratch for reuse.
func (t *term) apply(batch catalog.Batch, position uint64, scratch []row.Row) ([]row.Row, error) {
	if err := t.lockToApply(); err != nil {
		return nil, err
	}
	defer t.applyMu.Unlock()
	rows, err := batch.Rows(scratch)
	if errors.Is(err, store.CodeUnsupported) {
		return nil, err
	}
	skipped := skip{position: position, reason: err}
	valid := rows[:0]
	if err != nil {
		skipped.records++
	}
	for _, r := range rows {
		if r, err = t.validateRow(r); err != nil {
			skipped.records++
			skipped.reason = err
		} else {
			valid = append(valid, r)
		}
	}
	if skipped.records > 0 {
		t.skips.add(skipped)
		t.bucket.failures.Note(t.ctx, "skipping an invalid record in the log", skipped.reason)
	}
	if err := t.tree.Writer().WriteAt(t.ctx, position, valid...); err != nil {
		return nil, err
	}
	t.applied.Store(position)
	t.backlog.Add(1)
	t.backlogSize.Add(int64(len(batch)))
	if t.backlogIsFull() {
		t.commitNow.Set()
	}
	return rows, t.chargeBudget(int64(len(batch) + rowOverhead*len(valid)))
}

// validateRow checks that a row belongs in this bucket, and converts it to the tree's
// encoding.
func (t *term) validateRow(r row.Row) (row.Row, error) {
	if catalog.IndexOf(r.Key, t.bucket.table.Buckets) != t.bucket.id.Index {
		return r, store.Errorf(store.CodeInvalid, "the key belongs to another bucket")
	}
	// The limit does not depend on this NATS server, because every leader must skip the same rows.
	if err := catalog.CheckSize(r, catalog.Room(math.MaxInt64)); err != nil {
		return r, err
	}
	return t.definition.Codec.ToTree(r)
}

// skips are the invalid records since the last snapshot. They go by position, so that
// those which are replayed after a failover are not counted twice.
type skips struct {
	mu  sync.Mutex
	all []skip
}

// skip is the invalid records of one batch.
type skip struct {
	position uint64
	records  int64
	reason   error
}

func (s *skips) add(next skip) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, next)
}

// moveTo removes the skips up to position, and adds them to the count in head.
func (s *skips) moveTo(head *catalog.Head, position uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(each skip) bool {
		if each.position <= position {
			head.Skipped += each.records
			head.LastSkipped = record.Reason(each.reason.Error())
		}
		return each.position <= position
	})
}

// backlogIsFull reports whether so much has been applied since the last snapshot that the
// next is due.
func (t *term) backlogIsFull() bool {
	return t.backlog.Load() >= catalog.MaxBacklog/4 || t.backlogSize.Load() >= t.definition.Parsed.CommitSize
}
