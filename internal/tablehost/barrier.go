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
// a marker with its epoch into the log, and answers from the tree as it is when that
// marker comes back.
//
// The same trip confirms the epoch. Each marker is checked against the one before it,
// and a new leader deletes all but its own before it can trim the log. So a marker
// that comes back has had no gap before it.
type barrier struct {
	wanted  wait.Signal
	arrived chan arrival

	mu sync.Mutex
	// next gathers the reads that wait for a marker which has yet to be sent.
	next *crossing

	// last is the sequence of the last marker, and count how many are in the log.
	last  uint64
	count int
}

type arrival struct {
	sequence uint64
	view     *mergetree.View
}

// crossing is the reads that share a marker.
type crossing struct {
	done    chan struct{}
	view    *mergetree.View
	holders atomic.Int64
}

func (c *crossing) release() {
	if c.holders.Add(-1) == 0 {
		c.view.Close()
	}
}

// read runs use on a view that has every write acknowledged so far. It gives up waiting
// for that view when patience ends.
func (t *term) read(patience context.Context, use func(*mergetree.View) error) error {
	b := &t.barrier
	b.mu.Lock()
	if b.next == nil {
		b.next = &crossing{done: make(chan struct{})}
		b.next.holders.Add(1) // for markPeriodically, which lets go only once there is a view
	}
	c := b.next
	c.holders.Add(1)
	b.mu.Unlock()
	defer c.release()
	b.wanted.Set()
	select {
	case <-c.done:
		return use(c.view)
	case <-patience.Done():
		return patience.Err()
	}
}

func (t *term) catchUp(ctx context.Context) error {
	return t.read(ctx, func(*mergetree.View) error { return nil })
}

func (t *term) markPeriodically() error {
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
		if c.view, err = t.cross(); err != nil {
			return err
		}
		close(c.done)
		if c.release(); b.count > t.maxMarkers() {
			_ = t.dropOldMarkers() // or the next time
		}
	}
}

// maxMarkers is low where they are deleted one by one, since reads wait for that.
func (t *term) maxMarkers() int {
	if t.wide.Load() {
		return 16
	}
	return catalog.MaxBacklog / 4
}

// cross sends a marker, and another now and then in case it was lost on its way back.
func (t *term) cross() (*mergetree.View, error) {
	b, first := &t.barrier, uint64(0)
	again := time.NewTimer(time.Hour)
	defer again.Stop()
	for delay := service.PollInterval; ; delay = min(2*delay, 30*time.Second) {
		switch err := t.mark(); {
		case errors.Is(err, errDeposed), errors.Is(err, lease.ErrLost):
			return nil, err
		case err != nil:
			delay = service.PollInterval / 10
		case first == 0:
			first = b.last
		}
		again.Reset(delay)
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

func (t *term) mark() error {
	b := &t.barrier
	for {
		if !t.lease.Held() {
			return lease.ErrLost
		}
		msg := nats.NewMsg(t.id.BarrierSubject())
		msg.Data = strconv.AppendUint(nil, t.epoch, 10)
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(b.last, 10))
		sequence, err := kv.Publish(t.ctx, t.clusterState.Conn(), msg)
		if err == nil {
			b.last, b.count = sequence, b.count+1
		}
		if !errors.Is(err, kv.ErrConflict) {
			return err
		}
		last, err := kv.Last(t.ctx, t.logStream, msg.Subject)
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

func epochOf(marker []byte) uint64 {
	epoch, _ := strconv.ParseUint(string(marker), 10, 64)
	return epoch
}

// reach is told of each marker in the log.
func (t *term) reach(marker []byte, sequence uint64) error {
	if epoch := epochOf(marker); epoch > t.epoch {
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
	last, err := kv.Last(t.ctx, t.logStream, t.id.BarrierSubject())
	if err == nil && epochOf(last.Value) > t.epoch {
		return errDeposed
	}
	// First, because a full subject would refuse the marker.
	if t.barrier.last = last.Revision; err == nil {
		err = t.dropOldMarkers()
	}
	if err == nil {
		err = t.mark()
	}
	if err == nil {
		err = t.dropOldMarkers()
	}
	return err
}

func (t *term) dropOldMarkers() error {
	err := t.trim(t.id.BarrierSubject(), t.barrier.last)
	if err == nil {
		t.barrier.count = 1
	}
	return err
}
