package blob

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// Call is one method call on a store. It is abandoned when it makes no progress for the
// stall timeout.
type Call struct {
	ctx          context.Context
	stallTimeout time.Duration

	// mu is held during the caller's own reads and writes.
	mu    sync.Mutex
	timer *time.Timer
}

// runCall runs work on a goroutine that it can leave behind, because no context ends a
// system call on a dead share or a write to a full socket.
func runCall(ctx context.Context, stallTimeout time.Duration, work func(context.Context, *Call) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	callCtx, cancel := context.WithCancelCause(ctx)
	c := &Call{ctx: callCtx, stallTimeout: stallTimeout}
	c.timer = time.AfterFunc(stallTimeout, func() {
		cancel(store.Errorf(store.CodeUnavailable, "no progress for %v", stallTimeout))
	})
	defer func() {
		cancel(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.timer.Stop()
	}()
	done := make(chan error, 1)
	go func() { done <- work(callCtx, c) }()
	select {
	case err := <-done:
		if err == nil || callCtx.Err() == nil {
			return err
		}
	case <-callCtx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return context.Cause(callCtx)
}

// Progress restarts the stall timeout.
func (c *Call) Progress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.timer.Reset(c.stallTimeout)
	}
}

// callerIO runs the caller's own Read or Write with the stall timeout stopped, because its
// slowness is not the store's.
func (c *Call) callerIO(transfer func([]byte) (int, error), p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	c.timer.Stop()
	defer c.timer.Reset(c.stallTimeout)
	return transfer(p)
}

// writer is the caller's writer in a Get.
type writer struct {
	call *Call
	to   io.Writer
}

func (w writer) Write(p []byte) (int, error) {
	n, err := w.call.callerIO(w.to.Write, p)
	if code := store.CodeOf(err); code == store.CodeNotFound || code == store.CodeDamaged {
		// Callers of Get take these two codes to describe the stored content.
		err = store.Errorf(store.CodeInternal, "write the content: %v", err)
	}
	return n, err
}

// reader is the caller's reader in a Put.
type reader struct {
	call *Call
	from io.Reader
}

func (r reader) Read(p []byte) (int, error) { return r.call.callerIO(r.from.Read, p) }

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
	c.left -= int64(n)
	if err != nil {
		return nil, fmt.Errorf("read the content after %d of %d bytes: %w", c.size-c.left, c.size, err)
	}
	if c.left > 0 {
		return buffer, nil
	}
	return buffer, c.checkEnd()
}

// checkEnd fails unless the content ends here.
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
