package tablehost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
)

// term is the leadership of a bucket under one leader epoch. It lives from the restore of
// the merge tree until the first failure or the bucket's retirement.
type term struct {
	session *session
	bucket  *bucket

	// ctx is cancelled when the term ends, and end ends it with a cause. users counts the
	// goroutines that must return before the tree is closed.
	ctx   context.Context
	end   context.CancelCauseFunc
	users sync.WaitGroup

	epoch      uint64
	definition *catalog.Definition
	tree       *mergetree.Tree
	streams    *tableStreams

	barrier barrier
	pins    pins
	rounds  rounds

	// followed is the sequence of the last batch or barrier that follow has accepted, and
	// followedMore is set after each.
	followed     atomic.Uint64
	followedMore wait.Signal
	// logServer belongs to the goroutine of serveReads.
	logServer logServer

	// applyMu is held while a batch is applied, and to keep any more from being applied.
	applyMu sync.Mutex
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
	// cleared is the head's Cleared. Only commitPeriodically changes it, under applyMu.
	cleared int

	// commitLock is held while a commit runs, and guards the fields below. It is a semaphore
	// so that a context can end the wait for it.
	commitLock *semaphore.Weighted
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
	t := &term{
		session:      b.session,
		bucket:       b,
		barrier:      barrier{wanted: wait.NewSignal(), arrived: make(chan arrival)},
		followedMore: wait.NewSignal(),
		commitNow:    wait.NewSignal(),
		flushNow:     wait.NewSignal(),
		commitLock:   semaphore.NewWeighted(1),
		stored:       map[string]bool{},
	}
	t.ctx, t.end = context.WithCancelCause(b.ctx)
	defer t.end(nil)
	err := withSlot(t.ctx, t.session.startSlots, func() error {
		if err := t.takeOver(); err != nil {
			return err
		}
		return t.start()
	})
	if err == nil {
		t.bucket.log.Info("leading the bucket", "leader_epoch", t.epoch, "snapshot", t.head.Latest().ID)
		for _, loop := range []func() error{t.follow, t.serveReads, t.commitPeriodically, t.flushOnRequest} {
			t.users.Go(func() { t.end(loop()) })
		}
		b.setTerm(t, nil)
		if t.cached {
			t.session.sweepNow.Set()
		}
		<-t.ctx.Done()
		err = context.Cause(t.ctx)
		b.setTerm(nil, errStarting)
		t.users.Wait()
	}
	t.pins.close()
	if t.tree != nil {
		_ = t.tree.Close() // Closing a tree cannot fail.
	}
	if t.head.Revision != 0 && b.ctx.Err() == nil && isFailure(err) {
		t.head.Problem = record.Reason(err.Error())
		_, _ = t.session.tableCatalog.PutHead(b.ctx, t.head) // The caller logs the problem too.
	}
	return err
}

// takeOver raises the epoch. That write proves the head current, and fences every
// earlier one that may still be on its way.
func (t *term) takeOver() (err error) {
	head, err := t.session.tableCatalog.Head(t.ctx, t.bucket.id)
	switch {
	case err != nil:
		return err
	case head.Assigned != t.bucket.assigned || head.Gone:
		return errDeposed
	case !t.session.lease.Held():
		return lease.ErrLost
	}
	head.Epoch++
	errDefine := t.define(&head)
	t.head, err = t.session.tableCatalog.PutHead(t.ctx, head)
	t.epoch = head.Epoch
	t.cleared = head.Cleared
	return cmp.Or(err, errDefine)
}

// confirm writes the head, for as long as it takes to learn whether that worked. It
// gives errDeposed only if it did not, or was overtaken too long ago to tell.
func (t *term) confirm(next catalog.Head) error {
	for ; t.ctx.Err() == nil; _ = wait.Sleep(t.ctx, service.PollInterval/10) {
		if !t.session.lease.Held() {
			t.end(lease.ErrLost)
			break
		}
		written, err := t.session.tableCatalog.PutHead(t.ctx, next)
		if err == nil {
			t.head = written
			return nil
		}
		if !errors.Is(err, kv.ErrConflict) {
			continue
		}
		switch current, err := t.session.tableCatalog.Head(t.ctx, t.bucket.id); {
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
	next.Problem = ""
	if problem != nil {
		next.Problem = record.Reason(fmt.Sprint("cannot commit: ", problem))
	}
	if next.Problem != t.head.Problem {
		_ = t.confirm(next) // It fails only when the term ends.
	}
}
