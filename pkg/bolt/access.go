package bolt

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

const (
	watchEvery = 10 * time.Millisecond
	// stuckAfter is the number of checks after which a transaction that has not begun
	// counts as blocked. It is not a time, so that a frozen process is not taken for a
	// blocked one.
	stuckAfter = 20
)

var (
	errClosed = store.Errorf(store.CodeClosed, "%w", bolterrors.ErrDatabaseNotOpen)
	errRemap  = store.Errorf(store.CodeBusy, "the file outgrew its memory map, and the compaction gave way; run again, or raise InitialMmapSize")
)

// fileAccess is one job's use of the current generation, which stays open until leave.
//
// A writer that must map the file anew waits for every reader, and blocks new ones. A
// job that held one read transaction and asked for the next would deadlock with it. So
// a watchdog cancels ctx when it sees such a writer, and nothing here waits past that.
type fileAccess struct {
	db   *DB
	g    *generation
	ctx  context.Context
	stop context.CancelCauseFunc
	// goroutines are the goroutines that must end before the generation may.
	goroutines sync.WaitGroup
	leave      func()
}

// startAccess enters the current generation. A job that will begin read transactions
// must set pinning, which also starts the watchdog.
func (db *DB) startAccess(ctx context.Context, pinning bool) (*fileAccess, error) {
	if db.closing.Err() != nil {
		return nil, errClosed
	}
	s := &fileAccess{db: db, g: db.enter()}
	s.ctx, s.stop = context.WithCancelCause(ctx)
	stopWatching := context.AfterFunc(db.closing, func() { s.stop(errClosed) })
	s.leave = func() {
		stopWatching()
		s.stop(nil)
		s.goroutines.Wait()
		if pinning {
			db.pins.Add(-1)
		}
		s.g.leave()
	}
	if pinning {
		db.pins.Add(1)
		s.goroutines.Go(s.watchForRemap)
	}
	return s, nil
}

// explain replaces a context's error with the reason for which the job was stopped.
func (s *fileAccess) explain(err error) error {
	if cause := context.Cause(s.ctx); cause != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		return cause
	}
	return err
}

// watchForRemap keeps beginning read transactions, and stops the job when one blocks,
// since that means a writer is waiting to map the file anew.
func (s *fileAccess) watchForRemap() {
	for wait.Sleep(s.ctx, watchEvery) == nil {
		got := s.beginAsync(false)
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

// watchGrowth stops the job before the owner's commits, which under a pin each
// make the file longer, fill the disk or undo the point of compacting.
func (s *fileAccess) watchGrowth(start int64) {
	most := start + max(start, 1<<30)
	s.goroutines.Go(func() {
		for wait.Sleep(s.ctx, 2*watchEvery) == nil {
			s.needRoom(0)
			if info, err := s.g.file.Stat(); err == nil && info.Size() > most {
				s.stop(store.Errorf(store.CodeDeadline, "writes made the file grow by %s before its copy was ready; run again, "+
					"which reuses that space, with a higher rate or when it is quieter", humanize.Bytes(uint64(info.Size()-start))))
			}
		}
	})
}

// needRoom stops the job unless n more bytes leave the owner some room.
func (s *fileAccess) needRoom(n int64) {
	if free, err := disk.Free(filepath.Dir(s.db.path)); err == nil && free < n+ownerReserve/2 {
		s.stop(&store.NoSpaceError{Need: n + ownerReserve, Free: free})
	}
}

// pin is one of tamp's transactions on the owner's file.
type pin struct {
	g   *generation
	tx  *bbolt.Tx
	err error
}

// beginAsync begins a transaction in a goroutine of its own, since bbolt cannot be
// interrupted. The pin keeps the generation open until it is released.
func (s *fileAccess) beginAsync(writable bool) <-chan *pin {
	got := make(chan *pin, 1)
	s.g.users.Add(1)
	go func() {
		p := &pin{g: s.g}
		p.tx, p.err = s.g.raw.Begin(writable)
		if p.err == nil && !writable {
			s.g.own.Add(1)
			s.g.ownOpen.Add(1)
		}
		got <- p
	}()
	return got
}

// begin gives a read transaction, or with writable, bbolt's writer lock.
func (s *fileAccess) begin(writable bool) (*pin, error) {
	got := s.beginAsync(writable)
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

// release ends the transaction. It may be called more than once, and on nil.
func (p *pin) release() {
	if p == nil || p.g == nil {
		return
	}
	g := p.g
	p.g = nil
	if p.err != nil {
		g.leave()
		return
	}
	if p.tx.Writable() {
		_ = p.tx.Rollback() // it is open and unmanaged
		g.leave()
		return
	}
	// During a remap a rollback waits for every other reader, the job's own next
	// pin included, which must therefore not wait for this one.
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = p.tx.Rollback()
		g.ownOpen.Add(-1)
		g.leave()
	}()
	select {
	case <-done:
	case <-time.After(watchEvery):
	}
}

// tree reads the pinned state through the library's map.
func (p *pin) tree() (*page.Tree, error) { return page.Borrow(p.tx, page.MetaOf(p.tx)) }

// mapped reads the pinned state through a map of its own, which reads ahead.
func (p *pin) mapped(storesFreelist bool) (*page.Tree, error) {
	meta := page.MetaOf(p.tx)
	if storesFreelist {
		meta.Freelist = 0 // a copy only asks whether there is one
	}
	return page.Map(p.g.file, meta)
}
