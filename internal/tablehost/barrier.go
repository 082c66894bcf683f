package tablehost

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
)

// barrier makes a read see every write that was acknowledged before it. The leader puts
// a barrier with its epoch into the log, and answers from the tree as it is when that
// barrier comes back.
//
// The same trip confirms the epoch. Each barrier is checked against the one before it,
// and a new leader deletes all but its own before it can trim the log. So a barrier
// that comes back has had no gap before it.
//
// On a NATS server that is in no cluster, most reads need no barrier: see current.go.
type barrier struct {
	wanted  wait.Signal
	arrived chan arrival

	mu sync.Mutex
	// next gathers the reads that wait for a view which has yet to be asked for.
	next *readGroup

	// last is the sequence of the last barrier, and count how many are in the log.
	last  uint64
	count int
}

// arrival is a barrier that has come back through the log, with a view of the tree at that
// point.
type arrival struct {
	sequence uint64
	view     *mergetree.View
}

// readGroup is the reads that share one view.
type readGroup struct {
	done    chan struct{}
	view    *mergetree.View
	holders atomic.Int64
}

// release closes the view when its last holder has finished.
func (c *readGroup) release() {
	if c.holders.Add(-1) == 0 {
		c.view.Close()
	}
}

// read runs use on a view that has every write acknowledged so far. It stops waiting for
// the view when waitCtx ends.
func (t *term) read(waitCtx context.Context, use func(*mergetree.View) error) error {
	b := &t.barrier
	b.mu.Lock()
	if b.next == nil {
		b.next = &readGroup{done: make(chan struct{})}
		b.next.holders.Add(1) // for serveReads, which lets go only once there is a view
	}
	c := b.next
	c.holders.Add(1)
	b.mu.Unlock()
	defer c.release()
	b.wanted.Set()
	select {
	case <-c.done:
		return use(c.view)
	case <-waitCtx.Done():
		return waitCtx.Err()
	}
}

// catchUp waits until the tree has every write acknowledged so far.
func (t *term) catchUp(ctx context.Context) error {
	return t.read(ctx, func(*mergetree.View) error { return nil })
}

// serveReads finds a view for each group of waiting reads, until the term ends.
func (t *term) serveReads() error {
	b := &t.barrier
	for {
		select {
		case <-t.ctx.Done():
			return nil
		case late := <-b.arrived:
			late.view.Close()
			continue
		case <-b.wanted:
		}
		b.mu.Lock()
		c := b.next
		b.next = nil
		b.mu.Unlock()
		if c == nil {
			continue
		}
		var err error
		if c.view, err = t.currentView(); err != nil {
			return err
		}
		close(c.done)
		c.release()
		if b.count > t.maxBarriers() {
			_ = t.trimBarriers() // After a failure, the next barrier tries again.
		}
	}
}

// maxBarriers is how many barriers the log may hold before they are trimmed. It is low
// where they are deleted one by one, because reads wait for that.
func (t *term) maxBarriers() int {
	if t.bucket.wide.Load() {
		return 16
	}
	return catalog.MaxBacklog / 4
}

// awaitBarrier publishes a barrier and returns the view at its arrival, which follow.go
// reports. It publishes another now and then, in case the first was lost on its way back.
func (t *term) awaitBarrier() (*mergetree.View, error) {
	b := &t.barrier
	first := uint64(0)
	again := time.NewTimer(time.Hour)
	defer again.Stop()
	backoff := wait.Backoff{First: service.PollInterval, Max: 30 * time.Second}
	for {
		switch err := t.publishBarrier(); {
		case errors.Is(err, errDeposed), errors.Is(err, lease.ErrLost):
			return nil, err
		case err != nil:
			backoff.First = service.PollInterval / 10
			backoff.Reset()
		case first == 0:
			first = b.last
		}
		again.Reset(backoff.Next())
		for waiting := true; waiting; {
			select {
			case <-t.ctx.Done():
				return nil, t.ctx.Err()
			case <-again.C:
				waiting = false
			case a := <-b.arrived:
				if first != 0 && a.sequence >= first {
					return a.view, nil
				}
				a.view.Close()
			}
		}
	}
}

// publishBarrier appends a barrier with the term's epoch to the log. It returns errDeposed
// if a later leader has appended one.
func (t *term) publishBarrier() error {
	b := &t.barrier
	for {
		if !t.session.lease.Held() {
			return lease.ErrLost
		}
		msg := nats.NewMsg(t.bucket.id.BarrierSubject())
		msg.Data = strconv.AppendUint(nil, t.epoch, 10)
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(b.last, 10))
		sequence, err := kv.Publish(t.ctx, t.session.clusterState.Conn(), msg)
		if err == nil {
			b.last = sequence
			b.count++
		}
		if !errors.Is(err, kv.ErrConflict) {
			return err
		}
		last, err := kv.Last(t.ctx, t.streams.log, msg.Subject)
		switch {
		case err != nil:
			return err
		case epochOf(last.Value) > t.epoch:
			return errDeposed
		case last.Revision == b.last: // a stale read
			if err := wait.Sleep(t.ctx, service.PollInterval/20); err != nil {
				return err
			}
		}
		b.last = last.Revision
	}
}

// epochOf returns the leader epoch in a barrier's data, or 0 if there is none.
func epochOf(data []byte) uint64 {
	epoch, _ := strconv.ParseUint(string(data), 10, 64)
	return epoch
}

// onBarrier handles a barrier in the log. One of this term passes a view to the waiting
// reads, and one of a later term ends this term.
func (t *term) onBarrier(data []byte, sequence uint64) error {
	if epoch := epochOf(data); epoch > t.epoch {
		return errDeposed
	} else if epoch < t.epoch {
		return nil
	}
	view, err := t.tree.View()
	if err != nil {
		return err
	}
	select {
	case t.barrier.arrived <- arrival{sequence, view}:
	case <-t.ctx.Done():
		view.Close()
	}
	return nil
}

// fenceReaders keeps earlier leaders from answering any more.
func (t *term) fenceReaders() error {
	last, err := kv.Last(t.ctx, t.streams.log, t.bucket.id.BarrierSubject())
	if err == nil && epochOf(last.Value) > t.epoch {
		return errDeposed
	}
	// Old barriers are deleted first, because a full subject would refuse the new one.
	t.barrier.last = last.Revision
	if err == nil {
		err = t.trimBarriers()
	}
	if err == nil {
		err = t.publishBarrier()
	}
	if err == nil {
		err = t.trimBarriers()
	}
	return err
}

// trimBarriers deletes all barriers but the last from the log.
func (t *term) trimBarriers() error {
	err := t.trim(t.bucket.id.BarrierSubject(), t.barrier.last)
	if err == nil {
		t.barrier.count = 1
	}
	return err
}
