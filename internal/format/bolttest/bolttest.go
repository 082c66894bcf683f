// Package bolttest makes and judges bbolt files for tests, with the bbolt
// library alone.
package bolttest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
)

// T is what testing.TB and rapid.T have in common.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Update opens or creates a file, commits each change in turn, and closes it.
func Update(t T, path string, opts bbolt.Options, changes ...func(*bbolt.Tx) error) {
	t.Helper()
	opts.NoSync, opts.NoGrowSync, opts.Timeout = true, true, time.Minute
	db, err := bbolt.Open(path, 0o600, &opts)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, db.Close()) }()
	for _, change := range changes {
		testutil.Must(t, db.Update(change))
	}
}

// View reads a file.
func View(t T, path string, read func(*bbolt.Tx)) {
	t.Helper()
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Minute})
	testutil.Must(t, err)
	defer func() { testutil.Must(t, db.Close()) }()
	testutil.Must(t, db.View(func(tx *bbolt.Tx) error { read(tx); return nil }))
}

// Key is the i-th key of Fill.
func Key(i int) []byte { return fmt.Appendf(nil, "key-%09d", i) }

// Fill puts the keys from first up to end into the bucket "data".
func Fill(first, end, valueSize int, fill float64) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte("data"))
		if err != nil {
			return err
		}
		b.FillPercent = fill
		for i := first; i < end && err == nil; i++ {
			value := make([]byte, valueSize)
			copy(value, fmt.Sprint("value-", i))
			err = b.Put(Key(i), value)
		}
		return err
	}
}

// Thin deletes all but every n-th of the keys from first up to end.
func Thin(first, end, n int) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) (err error) {
		b := tx.Bucket([]byte("data"))
		for i := first; i < end && err == nil; i++ {
			if i%n != 0 {
				err = b.Delete(Key(i))
			}
		}
		return err
	}
}

// Content hashes every bucket, sequence, key and value, each found by a seek.
func Content(t T, path string) string {
	t.Helper()
	hash := sha256.New()
	var list func(*bbolt.Bucket) error
	list = func(b *bbolt.Bucket) error {
		fmt.Fprintf(hash, "{%d", b.Sequence())
		defer fmt.Fprint(hash, "}")
		return b.ForEach(func(key, _ []byte) error {
			fmt.Fprintf(hash, " %d:%s", len(key), key)
			if child := b.Bucket(key); child != nil {
				return list(child)
			}
			value := b.Get(key)
			if value == nil {
				return fmt.Errorf("a seek misses key %q", key)
			}
			fmt.Fprintf(hash, "=%d:%s", len(value), value)
			return nil
		})
	}
	View(t, path, func(tx *bbolt.Tx) { testutil.Must(t, list(tx.Cursor().Bucket())) })
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Check runs the library's own consistency check.
func Check(t T, path string) {
	t.Helper()
	var first error
	View(t, path, func(tx *bbolt.Tx) {
		for err := range tx.Check() {
			if first == nil {
				first = err
			}
		}
	})
	testutil.Must(t, first)
}

// Size is a file's length.
func Size(t T, path string) int64 {
	t.Helper()
	info, err := os.Stat(path)
	testutil.Must(t, err)
	return info.Size()
}

// Patch overwrites part of a file.
func Patch(t T, path string, offset int64, b []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	testutil.Must(t, err)
	_, err = f.WriteAt(b, offset)
	testutil.Must(t, err)
	testutil.Must(t, f.Close())
}
