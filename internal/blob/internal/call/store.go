package call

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

// Object is a stored file.
type Object struct {
	Name     string
	Modified time.Time
}

// Backend is a blob.Store that gets only valid names, and that may block.
type Backend interface {
	Put(ctx context.Context, c *Call, name string, content *Content) error
	Get(ctx context.Context, c *Call, name string, w io.Writer) error
	Delete(ctx context.Context, c *Call, name string) error
	List(ctx context.Context, c *Call) ([]Object, error)
	Tidy(ctx context.Context, c *Call, cutoff time.Time) error
	String() string
}

// Store implements blob.Store, where its methods are described.
type Store struct {
	Backend Backend
	// Patience is how long a call may go without progress.
	Patience time.Duration
}

func (s Store) String() string { return s.Backend.String() }

// Put implements blob.Store.
func (s Store) Put(ctx context.Context, name string, content io.Reader, size int64) error {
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

// Get implements blob.Store.
func (s Store) Get(ctx context.Context, name string, w io.Writer) error {
	return s.runOn(ctx, "read", name, func(ctx context.Context, c *Call) error {
		return s.Backend.Get(ctx, c, name, writer{c, w})
	})
}

// Delete implements blob.Store.
func (s Store) Delete(ctx context.Context, name string) error {
	return s.runOn(ctx, "delete", name, func(ctx context.Context, c *Call) error {
		return s.Backend.Delete(ctx, c, name)
	})
}

// List implements blob.Store.
func (s Store) List(ctx context.Context) ([]Object, error) {
	var objects []Object
	if err := s.run(ctx, "list the files", func(ctx context.Context, c *Call) (err error) {
		objects, err = s.Backend.List(ctx, c)
		return err
	}); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(objects, func(o Object) bool { return CheckName(o.Name) != nil }), nil
}

// Tidy implements blob.Store.
func (s Store) Tidy(ctx context.Context, cutoff time.Time) error {
	return s.run(ctx, "remove unfinished uploads", func(ctx context.Context, c *Call) error {
		return s.Backend.Tidy(ctx, c, cutoff)
	})
}

func (s Store) runOn(ctx context.Context, verb, name string, work func(context.Context, *Call) error) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return s.run(ctx, verb+" "+name, work)
}

func (s Store) run(ctx context.Context, what string, work func(context.Context, *Call) error) error {
	err := Run(ctx, s.Patience, work)
	switch {
	case err == nil:
		return nil
	case store.CodeOf(err) == store.CodeNotFound && !errors.Is(err, ErrAbsent):
		// Something else is missing, such as the store's own directory.
		return store.Errorf(store.CodeUnavailable, "%s in %s: %v", what, s, err)
	}
	return fmt.Errorf("%s in %s: %w", what, s, err)
}
