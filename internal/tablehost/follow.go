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
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// follow applies the log to the tree. While the stop trigger holds it, the log fills
// up and holds the writers.
func (t *term) follow() error {
	batches, markers := t.id.LogSubject(), t.id.BarrierSubject()
	feed := catalog.Feed{
		Stream: streams.Log(t.table.ID), Subjects: []string{t.id.LogFilter()}, Next: t.applied.Load() + 1, Idle: 5 * time.Minute,
		Turns: t.opening,
	}
	var rows []row.Row
	for t.ctx.Err() == nil {
		// Thousands of quick heartbeats keep NATS busy, and each late one costs a new consumer.
		if t.wide.Load() {
			feed.Heartbeat = 6 * time.Second
		}
		err := feed.Follow(t.ctx, t.clusterState.JS, func(msg jetstream.Msg, sequence uint64) (err error) {
			switch msg.Subject() {
			case markers:
				err = t.reach(msg.Data(), sequence)
			case batches:
				rows, err = t.apply(msg.Data(), sequence, rows[:0])
				clear(rows) // they hold the message
			}
			return err
		})
		if err != nil && !errors.Is(err, catalog.ErrInterrupted) {
			return err
		}
		if errors.Is(err, store.CodeUnsupported) {
			t.failures.Note(t.ctx, "cannot follow the log; trying again", err)
		}
		t.log.Debug("following the log anew", "reason", err)
		_ = wait.Sleep(t.ctx, service.PollInterval/10) // the loop tests ctx
	}
	return nil
}

func (t *term) apply(batch catalog.Batch, position uint64, scratch []row.Row) ([]row.Row, error) {
	rows, err := batch.Rows(scratch)
	if errors.Is(err, store.CodeUnsupported) {
		return nil, err
	}
	passed, valid := skip{position: position, reason: err}, rows[:0]
	if err != nil {
		passed.records++
	}
	for _, r := range rows {
		if r, err = t.admit(r); err != nil {
			passed.records, passed.reason = passed.records+1, err
		} else {
			valid = append(valid, r)
		}
	}
	if passed.records > 0 {
		t.skips.add(passed)
		t.failures.Note(t.ctx, "skipping an invalid record in the log", passed.reason)
	}
	if err := t.tree.Writer().WriteAt(t.ctx, position, valid...); err != nil {
		return nil, err
	}
	t.applied.Store(position)
	t.backlog.Add(1)
	if t.backlogSize.Add(int64(len(batch))); t.backlogIsFull() {
		t.commitNow.Set()
	}
	return rows, t.spend(int64(len(batch) + rowOverhead*len(valid)))
}

func (t *term) admit(r row.Row) (row.Row, error) {
	if catalog.IndexOf(r.Key, t.table.Buckets) != t.id.Index {
		return r, store.Errorf(store.CodeInvalid, "the key belongs to another bucket")
	}
	// Not this server's limit, for every leader must skip the same rows.
	if err := catalog.CheckSize(r, catalog.Room(math.MaxInt64)); err != nil {
		return r, err
	}
	return t.codec.ToTree(r)
}

// skips are the invalid records since the last snapshot. They go by position, so that
// those which are replayed after a failover are not counted twice.
type skips struct {
	mu  sync.Mutex
	all []skip
}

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

// moveTo counts in head those up to a position.
func (s *skips) moveTo(head *catalog.Head, position uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(each skip) bool {
		if each.position <= position {
			head.Skipped, head.LastSkipped = head.Skipped+each.records, record.Reason(each.reason.Error())
		}
		return each.position <= position
	})
}

func (t *term) backlogIsFull() bool {
	return t.backlog.Load() >= catalog.MaxBacklog/4 || t.backlogSize.Load() >= t.options.CommitSize
}
