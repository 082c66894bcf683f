package tablehost

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
)

// term is a bucket under one leader epoch, from its restore to its first failure.
type term struct {
	*bucket
	ctx   context.Context
	end   context.CancelCauseFunc
	users sync.WaitGroup

	epoch           uint64
	options         tableopts.Hosted
	codec           catalog.Codec
	tree            *mergetree.Tree
	logStream, told jetstream.Stream

	barrier barrier
	pins    pins
	rounds  rounds

	// applied is the log position of the last batch. Backlog counts the batches since
	// the last snapshot, and backlogSize their bytes.
	applied              atomic.Uint64
	backlog, backlogSize atomic.Int64
	commitNow, flushNow  wait.Signal
	skips                skips
	// listed are the bucket's files that the last sweep has found in the snapshot store.
	listed atomic.Pointer[[]string]
	// confirmed are the files of the latest snapshot, and lost those that a sweep has missed.
	confirmed, lost atomic.Pointer[[]string]
	// cached is set if the restore has used a local file, which the snapshot store may lack.
	cached bool

	// committing has a token while a commit runs, and guards the rest.
	committing chan struct{}
	head       catalog.Head
	// kept are the files of each of the head's snapshots, and stored those that are
	// known to be in the snapshot store.
	kept   [][]string
	stored map[string]bool
	// attempted are the files of a snapshot that has failed, which the next one may need.
	attempted []string
	// trimmed is the position before which the log has been deleted.
	trimmed uint64
}

// lead runs one term, and gives the reason for its end.
func (b *bucket) lead() error {
	t := &term{bucket: b, committing: make(chan struct{}, 1), stored: map[string]bool{}}
	t.commitNow, t.flushNow = wait.NewSignal(), wait.NewSignal()
	t.barrier.wanted, t.barrier.arrived = wait.NewSignal(), make(chan arrival)
	t.ctx, t.end = context.WithCancelCause(b.ctx)
	defer t.end(nil)
	err := withToken(t.ctx, t.starting, func() error {
		if err := t.takeOver(); err != nil {
			return err
		}
		return t.start()
	})
	if err == nil {
		t.log.Info("leading the bucket", "leader_epoch", t.epoch, "snapshot", t.head.Latest().ID)
		for _, loop := range []func() error{t.follow, t.markPeriodically, t.commitPeriodically, t.flushOnRequest} {
			t.users.Go(func() { t.end(loop()) })
		}
		if b.setTerm(t, nil); t.cached {
			t.sweepNow.Set()
		}
		<-t.ctx.Done()
		err = context.Cause(t.ctx)
		b.setTerm(nil, errStarting)
		t.users.Wait()
	}
	if t.pins.close(); t.tree != nil {
		_ = t.tree.Close() // which cannot fail
	}
	if t.head.Revision != 0 && b.ctx.Err() == nil && !errors.Is(err, errDeposed) {
		t.head.Problem = record.Reason(err.Error())
		_, _ = t.tableCatalog.PutHead(b.ctx, t.head) // it is logged too
	}
	return err
}

// takeOver raises the epoch. That write proves the head current, and fences every
// earlier one that may still be on its way.
func (t *term) takeOver() (err error) {
	head, err := t.tableCatalog.Head(t.ctx, t.id)
	switch {
	case err != nil:
		return err
	case head.Assigned != t.assigned || head.Gone:
		return errDeposed
	case !t.lease.Held():
		return lease.ErrLost
	}
	head.Epoch++
	t.head, err = t.tableCatalog.PutHead(t.ctx, head)
	t.epoch = head.Epoch
	return err
}

// confirm writes the head, for as long as it takes to learn whether that worked. It
// gives errDeposed only if it did not, or was overtaken too long ago to tell.
func (t *term) confirm(next catalog.Head) error {
	for ; t.ctx.Err() == nil; _ = wait.Sleep(t.ctx, service.PollInterval/10) {
		if !t.lease.Held() {
			t.end(lease.ErrLost)
			break
		}
		written, err := t.tableCatalog.PutHead(t.ctx, next)
		if err == nil {
			t.head = written
			return nil
		}
		if !errors.Is(err, kv.ErrConflict) {
			continue
		}
		switch current, err := t.tableCatalog.Head(t.ctx, t.id); {
		case err != nil, current.Revision != 0 && current.Revision <= next.Revision: // a stale read
		case current.Epoch == t.epoch: // our own write, whose reply was lost
			next.Revision = current.Revision
		default:
			t.end(errDeposed)
			if slices.ContainsFunc(current.Snapshots, func(s catalog.Snapshot) bool { return s.Object == next.Latest().Object }) {
				return nil
			}
		}
	}
	return errDeposed
}

// setProblem shows in the catalog why the bucket cannot commit, or that it now can.
func (t *term) setProblem(problem error) {
	next := t.head
	if next.Problem = ""; problem != nil {
		next.Problem = record.Reason(fmt.Sprint("cannot commit: ", problem))
	}
	if next.Problem != t.head.Problem {
		_ = t.confirm(next) // which fails only with the term
	}
}
