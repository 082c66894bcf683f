package online

import (
	"context"
	"reflect"
	"sync"
)

// CloseGuard makes a database's Close wait until tamp has stopped using it.
//
// No method of Pebble's may run beside or after Close. Close frees the caches under
// an open iterator, and in v2 panics if it finds one. Afterwards SSTables panics
// while it holds the database's mutex, which then stays locked for ever.
// Pebble has no hook that runs before Close, so the guard uses four of its private
// fields, which v1 and v2 share. It poses as a validation of ingested tables: Close
// waits for that before it frees anything, and only another validation also does.
//
// The zero value guards nothing.
type CloseGuard struct {
	// closing is closed when Close has begun.
	closing <-chan struct{}
	// validating keeps Close waiting on validated, whose lock is the database's mutex.
	validating *bool
	validated  *sync.Cond
	// commit is the mutex of the commit pipeline. Close holds it while it waits.
	commit *sync.Mutex
}

// NewCloseGuard returns the guard of a *pebble.DB of either version. It returns the
// zero value for a release of Pebble that lacks one of the fields.
func NewCloseGuard[PebbleDB any](db *PebbleDB) CloseGuard {
	root := reflect.ValueOf(db)
	closing := privateField[chan struct{}](root, "closedCh")
	validating := privateField[bool](root, "mu", "tableValidation", "validating")
	validated := privateField[sync.Cond](root, "mu", "tableValidation", "cond")
	commit := privateField[sync.Mutex](root, "commit", "mu")
	if closing == nil || validating == nil || validated == nil || validated.L == nil || commit == nil {
		return CloseGuard{}
	}
	return CloseGuard{closing: *closing, validating: validating, validated: validated, commit: commit}
}

// privateField returns the address of a nested field, or nil unless it exists and is a T.
func privateField[T any](value reflect.Value, path ...string) *T {
	for _, name := range path {
		value = reflect.Indirect(value)
		if value.Kind() != reflect.Struct {
			return nil
		}
		value = value.FieldByName(name)
	}
	if !value.IsValid() || value.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(value.Addr().UnsafePointer())
}

// holds maps each CloseGuard that is in use to its *hold. All calls on one database
// share a hold, from whichever Shard they come, because there is only one flag.
var holds sync.Map

// hold is a period in which a database's Close has to wait.
type hold struct {
	// users counts the running calls. The database's mutex protects it.
	users int
	// openCtx is cancelled when Close begins.
	openCtx context.Context
	// unused is closed when users falls to zero, and ended when Close may go on.
	unused, ended chan struct{}
}

// acquire keeps Close waiting until release is called. The context is cancelled when
// Close begins. It fails with ErrClosed if Close has begun already.
func (g CloseGuard) acquire() (openCtx context.Context, release func(), err error) {
	if g == (CloseGuard{}) {
		return context.Background(), func() {}, nil
	}
	g.validated.L.Lock()
	defer g.validated.L.Unlock()
	for {
		select {
		case <-g.closing:
			return nil, nil, ErrClosed
		default:
		}
		stored, _ := holds.Load(g)
		h, held := stored.(*hold)
		switch {
		case held:
			h.users++
			return h.openCtx, func() { g.release(h) }, nil
		case *g.validating: // A real validation is running, or the last hold is ending.
			g.validated.Wait()
		default:
			g.beginHold()
		}
	}
}

// beginHold starts a hold without users. The caller has locked the database's mutex.
func (g CloseGuard) beginHold() {
	openCtx, cancel := context.WithCancel(context.Background())
	h := &hold{openCtx: openCtx, unused: make(chan struct{}), ended: make(chan struct{})}
	*g.validating = true
	holds.Store(g, h)
	go func() {
		defer close(h.ended)
		defer cancel()
		select {
		case <-h.unused:
		case <-g.closing:
			cancel()
			// A flush or write that began just before Close waits for the commit mutex,
			// while Close waits for the hold. Let it through while the log is still open.
			g.commit.Unlock()
			<-h.unused
			g.commit.Lock()
		}
		g.validated.L.Lock()
		defer g.validated.L.Unlock()
		*g.validating = false
		g.validated.Broadcast()
	}()
}

// release ends one use of the hold. After the last, it waits until Close may go on.
func (g CloseGuard) release(h *hold) {
	g.validated.L.Lock()
	h.users--
	last := h.users == 0
	if last {
		holds.Delete(g)
	}
	g.validated.L.Unlock()
	if last {
		close(h.unused)
		<-h.ended
	}
}
