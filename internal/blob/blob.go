// Package blob stores files that never change, under names that are never used again.
// The table host keeps its snapshots in a Store: NATS, Dir or package s3.
//
// Each of those is a Backend inside a Guarded, which keeps the promises that all stores
// share: valid names, exact sizes, no false not-found and no call that hangs.
package blob

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// Store is safe for concurrent use, also by several processes. A name is up to 512
// letters, digits, '-', '_', '=' and '.', in parts of 1 to 255 between slashes, none of
// which starts with a dot. For the sake of directories, do not use both "a" and "a/b",
// nor names that differ only in letter case.
//
// No call hangs: each fails when ctx ends, or with store.CodeUnavailable when it makes
// no progress for a while. It does wait for a Read or Write of the caller's own, and
// starts none after it has returned.
type Store interface {
	// Put stores size bytes. When it returns nil they are durable. After an error the
	// name has all of them or does not exist, and Put may be repeated. Content of
	// another length, or of over 64 GiB, is refused.
	Put(ctx context.Context, name string, content io.Reader, size int64) error
	// Get writes the content to w. It fails with store.CodeNotFound only if the name
	// certainly does not exist, and with store.CodeDamaged if the store knows that the
	// content is not what was put. If w is nil, Get only checks that the name is there,
	// and transfers no content.
	Get(ctx context.Context, name string, w io.Writer) error
	// Delete leaves no trace of a name, and succeeds if there is none.
	Delete(ctx context.Context, name string) error
	// List gives every name, in any order.
	List(ctx context.Context) ([]Object, error)
	// Tidy removes what was left by calls of Put that were cut short before cutoff.
	Tidy(ctx context.Context, cutoff time.Time) error
	// String says where the store is, for people, without secrets.
	String() string
}

// Object is a stored file.
type Object struct {
	Name     string
	Modified time.Time
}

// Check fails unless a store is there and can be read. It changes nothing.
func Check(ctx context.Context, s Store) error {
	if err := s.Get(ctx, "probe", io.Discard); !errors.Is(err, store.CodeNotFound) {
		return err
	}
	return nil
}
