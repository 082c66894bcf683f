package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// MaxSize is the most bytes under one name.
const MaxSize = 64 << 30

// ErrAbsent is how a backend says that a name certainly does not exist.
var ErrAbsent = store.Errorf(store.CodeNotFound, "it does not exist")

// Backend is the part of a Store that differs between kinds of storage. It gets only valid
// names, and may block.
type Backend interface {
	Put(ctx context.Context, c *Call, name string, content *Content) error
	Get(ctx context.Context, c *Call, name string, w io.Writer) error
	Delete(ctx context.Context, c *Call, name string) error
	List(ctx context.Context, c *Call) ([]Object, error)
	Tidy(ctx context.Context, c *Call, cutoff time.Time) error
	String() string
}

// Guarded makes a Store of a Backend. It checks names and sizes, and abandons a call that
// makes no progress.
type Guarded struct {
	Backend Backend
	// StallTimeout is how long a call may go without progress.
	StallTimeout time.Duration
}

func (s Guarded) String() string { return s.Backend.String() }

// Put implements Store.
func (s Guarded) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	if size < 0 || size > MaxSize {
		return store.Errorf(store.CodeInvalid, "cannot store %d bytes under one name; the limit is %d GiB", size, MaxSize>>30)
	}
	return s.runOn(ctx, "store", name, func(ctx context.Context, c *Call) error {
		checked := &Content{from: reader{c, content}, size: size, left: size}
		if size == 0 {
			if err := checked.checkEnd(); err != nil {
				return err
			}
		}
		return s.Backend.Put(ctx, c, name, checked)
	})
}

// Get implements Store.
func (s Guarded) Get(ctx context.Context, name string, w io.Writer) error {
	return s.runOn(ctx, "read", name, func(ctx context.Context, c *Call) error {
		if w == nil {
			return s.Backend.Get(ctx, c, name, nil)
		}
		return s.Backend.Get(ctx, c, name, writer{c, w})
	})
}

// Delete implements Store.
func (s Guarded) Delete(ctx context.Context, name string) error {
	return s.runOn(ctx, "delete", name, func(ctx context.Context, c *Call) error {
		return s.Backend.Delete(ctx, c, name)
	})
}

// List implements Store.
func (s Guarded) List(ctx context.Context) ([]Object, error) {
	var objects []Object
	if err := s.run(ctx, "list the files", func(ctx context.Context, c *Call) (err error) {
		objects, err = s.Backend.List(ctx, c)
		return err
	}); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(objects, func(o Object) bool { return CheckName(o.Name) != nil }), nil
}

// Tidy implements Store.
func (s Guarded) Tidy(ctx context.Context, cutoff time.Time) error {
	return s.run(ctx, "remove unfinished uploads", func(ctx context.Context, c *Call) error {
		return s.Backend.Tidy(ctx, c, cutoff)
	})
}

// runOn checks a name, and then runs work as run does.
func (s Guarded) runOn(ctx context.Context, verb, name string, work func(context.Context, *Call) error) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return s.run(ctx, verb+" "+name, work)
}

// run runs work as a Call, and adds what was being done to its error.
func (s Guarded) run(ctx context.Context, what string, work func(context.Context, *Call) error) error {
	err := runCall(ctx, s.StallTimeout, work)
	switch {
	case err == nil:
		return nil
	case store.CodeOf(err) == store.CodeNotFound && !errors.Is(err, ErrAbsent):
		// Something else is missing, such as the store's own directory.
		return store.Errorf(store.CodeUnavailable, "%s in %s: %v", what, s, err)
	}
	return fmt.Errorf("%s in %s: %w", what, s, err)
}
