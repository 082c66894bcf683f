// Package compare judges the content of bbolt files as their owner will see
// it. It reads through the bbolt library alone, so that a mistake in tamp's
// parser or builder cannot hide itself.
//
// The library loops for ever on some damage: walk a file with package page
// before giving it to this one.
package compare

import (
	"bytes"
	"context"
	"unsafe"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

// Equal fails with store.CodeMismatch unless both transactions hold the same
// buckets, sequences, keys and values, and seeks in copied find them. It keeps
// at most cores goroutines busy, counting the caller's. There onRead is told of
// the content compared, in bytes.
func Equal(ctx context.Context, cores int, source, copied *bbolt.Tx, onRead func(n int64)) error {
	// Reading changes nothing in a read transaction but atomic counters. A write
	// transaction caches the buckets that it opens.
	if cores > 1 && !source.Writable() && !copied.Writable() {
		return equalInSpans(ctx, min(cores, maxCores), source, copied, onRead)
	}
	c := comparison{ticker: ticker{ctx: ctx, onRead: onRead}}
	if err := page.Guard(func() error { return c.buckets(root(source), root(copied)) }); err != nil {
		return err
	}
	return c.report()
}

func root(tx *bbolt.Tx) *bbolt.Bucket { return tx.Cursor().Bucket() }

// nested gives the bucket that a cursor's entry stands for, or nil.
func nested(parent *bbolt.Bucket, key, value []byte) *bbolt.Bucket {
	if value != nil {
		return nil
	}
	return parent.Bucket(key)
}

// The message leaves keys out: they are the user's data, and errors get logged.
func mismatch(what string) error {
	return store.Errorf(store.CodeMismatch, "the copy differs from the store in %s, so the store was left as it was", what)
}

// comparison is one goroutine's part in the work.
type comparison struct {
	ticker
	workers *workers // nil when it works alone
}

func (c *comparison) buckets(source, copied *bbolt.Bucket) error {
	if source.Sequence() != copied.Sequence() {
		return mismatch("a bucket's sequence")
	}
	whole := span{source: source, copied: copied}
	if c.workers == nil {
		return c.entries(whole)
	}
	return c.share(whole)
}

func (c *comparison) entries(s span) error {
	source, copied := s.source, s.copied
	wanted, found := source.Cursor(), copied.Cursor()
	var lastKey, lastValue []byte
	wantKey, wantValue := s.start(wanted)
	key, value := s.start(found)
	if s.from != nil && !s.from.isAt(wantKey, key) {
		return mismatch("what a seek finds")
	}
	for ; key != nil || wantKey != nil; key, value = found.Next() {
		if !bytes.Equal(key, wantKey) {
			return mismatch("a key")
		}
		if !bytes.Equal(value, wantValue) {
			return mismatch("a value")
		}
		// A scan ignores the keys in branch pages. They are all right if seeks
		// find the keys on both sides of each border between leaves.
		if lastKey != nil && !adjacent(lastKey, lastValue, key) && (misses(copied, lastKey, lastValue) || misses(copied, key, value)) {
			return mismatch("what a seek finds")
		}
		if s.to != nil && s.to.isAt(wantKey, key) {
			return nil
		}
		if err := c.count(len(key) + len(value)); err != nil {
			return err
		}
		wantBucket, bucket := nested(source, wantKey, wantValue), nested(copied, key, value)
		if (wantBucket == nil) != (bucket == nil) {
			return mismatch("whether a key is a bucket")
		}
		if bucket != nil {
			if err := c.buckets(wantBucket, bucket); err != nil {
				return err
			}
		}
		lastKey, lastValue = key, value
		wantKey, wantValue = wanted.Next()
	}
	if s.to != nil {
		return mismatch("what a seek finds")
	}
	return nil
}

// adjacent reports whether next follows key and value in memory, which means
// that they share a leaf.
func adjacent(key, value, next []byte) bool {
	return address(key)+uintptr(len(key)+len(value)) == address(next)
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// misses passes over buckets, which nested seeks anyway. It does not use Seek,
// which steps on to the next leaf and so forgives a wrong branch key.
func misses(b *bbolt.Bucket, key, value []byte) bool {
	return value != nil && b.Get(key) == nil
}

// ticker reports progress and notices a cancel, now and then.
type ticker struct {
	ctx     context.Context
	onRead  func(n int64)
	pending int64
}

func (t *ticker) count(n int) error {
	t.pending += int64(n)
	if t.pending < 256<<10 {
		return nil
	}
	return t.report()
}

func (t *ticker) report() error {
	t.onRead(t.pending)
	t.pending = 0
	return t.ctx.Err()
}
