// Package call makes a blob.Store of a backend, and keeps the promises that all stores
// share: valid names, exact sizes, no false not-found and no hang.
package call

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// Call is one method call on a store, which is given up when it stands still.
type Call struct {
	ctx      context.Context
	patience time.Duration

	// mu is held during the caller's own reads and writes.
	mu    sync.Mutex
	timer *time.Timer
}

// Run does the work on a goroutine that it can leave behind, since no context ends a
// system call on a dead share or a write to a full socket.
func Run(ctx context.Context, patience time.Duration, work func(context.Context, *Call) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	inner, cancel := context.WithCancelCause(ctx)
	c := &Call{ctx: inner, patience: patience}
	c.timer = time.AfterFunc(patience, func() {
		cancel(store.Errorf(store.CodeUnavailable, "no progress for %v", patience))
	})
	defer func() {
		cancel(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.timer.Stop()
	}()
	done := make(chan error, 1)
	go func() { done <- work(inner, c) }()
	select {
	case err := <-done:
		if err == nil || inner.Err() == nil {
			return err
		}
	case <-inner.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return context.Cause(inner)
}

// Progress starts the wait afresh.
func (c *Call) Progress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.timer.Reset(c.patience)
	}
}

// callers runs a Read or Write of the caller's, whose slowness is not the store's.
func (c *Call) callers(transfer func([]byte) (int, error), p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	c.timer.Stop()
	defer c.timer.Reset(c.patience)
	return transfer(p)
}

type writer struct {
	call *Call
	to   io.Writer
}

func (w writer) Write(p []byte) (int, error) {
	n, err := w.call.callers(w.to.Write, p)
	if code := store.CodeOf(err); code == store.CodeNotFound || code == store.CodeDamaged {
		// From Get, these two kinds speak of what is stored.
		err = store.Errorf(store.CodeInternal, "write the content: %v", err)
	}
	return n, err
}

type reader struct {
	call *Call
	from io.Reader
}

func (r reader) Read(p []byte) (int, error) { return r.call.callers(r.from.Read, p) }

// Content is what a Put has yet to store.
type Content struct {
	from       io.Reader
	size, left int64
}

// Left is the number of bytes that Next has not given.
func (c *Content) Left() int64 { return c.left }

// Next fills the buffer as far as the content goes. It gives the last bytes only
// when it has seen the content end there.
func (c *Content) Next(buffer []byte) ([]byte, error) {
	buffer = buffer[:min(int64(len(buffer)), c.left)]
	n, err := io.ReadFull(c.from, buffer)
	if c.left -= int64(n); err != nil {
		return nil, fmt.Errorf("read the content after %d of %d bytes: %w", c.size-c.left, c.size, err)
	}
	if c.left > 0 {
		return buffer, nil
	}
	return buffer, c.checkEnd()
}

func (c *Content) checkEnd() error {
	switch _, err := io.ReadFull(c.from, make([]byte, 1)); err {
	case io.EOF:
		return nil
	case nil:
		return store.Errorf(store.CodeInvalid, "the content is longer than %d bytes", c.size)
	default:
		return fmt.Errorf("read the end of the content: %w", err)
	}
}
