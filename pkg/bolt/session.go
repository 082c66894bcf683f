package bolt

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tamp/tamp/internal/disk"
	"github.com/tamp/tamp/internal/pace"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

const (
	watchEvery = 10 * time.Millisecond
	// stuckAfter counts looks rather than time, so that a frozen process is not
	// taken for a blocked one.
	stuckAfter = 20
)

var (
	errClosed = store.Errorf(store.CodeClosed, "%w", bolterrors.ErrDatabaseNotOpen)
	errRemap  = store.Errorf(store.CodeBusy, "the file outgrew its memory map, and the compaction gave way; run again, or raise InitialMmapSize")
)

// session is a job's hold on the current generation.
//
// A writer that must map the file anew waits for every reader, and blocks new
// ones. A job that held one state and asked for the next would deadlock with it,
// so a watchdog ends the session's context, and nothing here waits past that.
type session struct {
	db   *DB
	g    *generation
	ctx  context.Context
	stop context.CancelCauseFunc
	// helpers are the goroutines that must end before the generation may.
	helpers sync.WaitGroup
	leave   func()
}

func (db *DB) startSession(ctx context.Context) (*session, error) {
	if db.closing.Err() != nil {
		return nil, errClosed
	}
	s := &session{db: db, g: db.enter()}
	s.ctx, s.stop = context.WithCancelCause(ctx)
	unhook := context.AfterFunc(db.closing, func() { s.stop(errClosed) })
	db.pins.Add(1)
	s.leave = sync.OnceFunc(func() {
		unhook()
		s.stop(nil)
		s.helpers.Wait()
		db.pins.Add(-1)
		s.g.leave()
	})
	s.helpers.Go(s.watchForRemap)
	return s, nil
}

// explain prefers the reason for which the session was stopped.
func (s *session) explain(err error) error {
	if cause := context.Cause(s.ctx); cause != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		return cause
	}
	return err
}

func (s *session) watchForRemap() {
	for pace.Sleep(s.ctx, watchEvery) == nil {
		got := s.ask(false)
		for looks := 0; ; looks++ {
			select {
			case p := <-got:
				p.release()
			case <-time.After(watchEvery):
				if looks == stuckAfter {
					s.stop(errRemap)
				}
				continue
			case <-s.ctx.Done():
				go func() { (<-got).release() }()
			}
			break
		}
	}
}

// watchDisk stops the session before the owner's commits could fail for want of
// room: under a pin, each of them makes the file longer.
func (s *session) watchDisk(floor int64) {
	s.helpers.Go(func() {
		for pace.Sleep(s.ctx, 5*watchEvery) == nil {
			if free, err := disk.Free(filepath.Dir(s.db.path)); err == nil && free < floor {
				s.stop(&store.NoSpaceError{Need: floor, Free: free})
			}
		}
	})
}

// pin is one of tamp's transactions on the owner's file.
type pin struct {
	g   *generation
	tx  *bbolt.Tx
	err error
}

// ask begins a transaction in a goroutine of its own, since bbolt cannot be
// interrupted. The pin keeps the generation open until it is released.
func (s *session) ask(writable bool) <-chan *pin {
	got := make(chan *pin, 1)
	s.g.users.Add(1)
	go func() {
		p := &pin{g: s.g}
		if p.tx, p.err = s.g.raw.Begin(writable); p.err == nil && !writable {
			s.g.own.Add(1)
			s.g.ownOpen.Add(1)
		}
		got <- p
	}()
	return got
}

// begin gives a read transaction, or with writable, bbolt's writer lock.
func (s *session) begin(writable bool) (*pin, error) {
	got := s.ask(writable)
	select {
	case p := <-got:
		if p.err != nil {
			p.release()
			return nil, p.err
		}
		return p, nil
	case <-s.ctx.Done():
		go func() { (<-got).release() }()
		return nil, s.ctx.Err()
	}
}

// release may be repeated, and called on nil.
func (p *pin) release() {
	if p == nil || p.g == nil {
		return
	}
	if p.err == nil {
		if !p.tx.Writable() {
			p.g.ownOpen.Add(-1)
		}
		_ = p.tx.Rollback() // it is open and unmanaged
	}
	p.g.leave()
	p.g = nil
}

// tree reads the pinned state through the library's map.
func (p *pin) tree() (*page.Tree, error) { return page.Borrow(p.tx, page.MetaOf(p.tx)) }

// mapped reads it through a map of its own, which reads ahead.
func (p *pin) mapped(storesFreelist bool) (*page.Tree, error) {
	meta := page.MetaOf(p.tx)
	if storesFreelist {
		meta.Freelist = 0 // a copy only asks whether there is one
	}
	return page.Map(p.g.file, meta)
}
