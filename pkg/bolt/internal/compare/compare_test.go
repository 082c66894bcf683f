package compare_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt/internal/compare"
	"github.com/tamp/tamp/pkg/store"
)

func create(t *testing.T, changes ...func(*bbolt.Tx) error) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "store.db")
	bolttest.Update(t, path, bbolt.Options{PageSize: 4096}, changes...)
	return path
}

// equal also fails the test unless one core and several agree.
func equal(t *testing.T, source, copied string) (err error) {
	t.Helper()
	bolttest.View(t, source, func(a *bbolt.Tx) {
		bolttest.View(t, copied, func(b *bbolt.Tx) {
			var alone, shared int64
			err = compare.Equal(t.Context(), 1, a, b, func(n int64) { alone += n })
			errShared := compare.Equal(t.Context(), 3, a, b, func(n int64) { shared += n })
			if store.CodeOf(err) != store.CodeOf(errShared) || err == nil && (errShared != nil || alone != shared) {
				t.Errorf("one core gave %v after %d bytes, and three %v after %d", err, alone, errShared, shared)
			}
		})
	})
	return err
}

func digest(t *testing.T, path string) (sum string) {
	t.Helper()
	bolttest.View(t, path, func(tx *bbolt.Tx) {
		var err error
		sum, err = compare.Digest(t.Context(), tx, func(int64) {})
		testutil.Must(t, err)
	})
	return sum
}

func TestEveryDifferenceIsFound(t *testing.T) {
	fill := bolttest.Fill(0, 500, 0, 0.5)
	source := create(t, fill)
	same := create(t, bolttest.Fill(0, 500, 0, 1))
	if err := equal(t, source, same); err != nil || digest(t, source) != digest(t, same) {
		t.Fatalf("another layout counts as a difference: %v", err)
	}
	for name, change := range map[string]func(*bbolt.Bucket) error{
		"value":       func(b *bbolt.Bucket) error { return b.Put(bolttest.Key(7), []byte{0}) },
		"no last key": func(b *bbolt.Bucket) error { return b.Delete(bolttest.Key(499)) },
		"sequence":    func(b *bbolt.Bucket) error { return b.SetSequence(1) },
		"bucket for an empty value": func(b *bbolt.Bucket) error {
			testutil.Must(t, b.Delete(bolttest.Key(7)))
			_, err := b.CreateBucket(bolttest.Key(7))
			return err
		},
	} {
		other := create(t, fill, func(tx *bbolt.Tx) error { return change(tx.Bucket([]byte("data"))) })
		if !errors.Is(equal(t, source, other), store.CodeMismatch) || !errors.Is(equal(t, other, source), store.CodeMismatch) ||
			digest(t, source) == digest(t, other) {
			t.Errorf("%s: not found", name)
		}
	}
}

// The values are so large that spans end every few keys.
func TestDifferenceIsFoundInEverySpan(t *testing.T) {
	const keys, size = 14, 300 << 10
	fill := bolttest.Fill(0, keys, size, 0.5)
	source := create(t, fill)
	testutil.Must(t, equal(t, source, create(t, fill)))
	for i := range keys {
		for name, change := range map[string]func(*bbolt.Bucket) error{
			"changed": func(b *bbolt.Bucket) error { return b.Put(bolttest.Key(i), make([]byte, size)) },
			"missing": func(b *bbolt.Bucket) error { return b.Delete(bolttest.Key(i)) },
		} {
			other := create(t, fill, func(tx *bbolt.Tx) error { return change(tx.Bucket([]byte("data"))) })
			if !errors.Is(equal(t, source, other), store.CodeMismatch) || !errors.Is(equal(t, other, source), store.CodeMismatch) {
				t.Errorf("key %d %s: not found", i, name)
			}
			testutil.Must(t, os.Remove(other))
		}
	}
}

func TestFileCutShortIsAnErrorOnEveryCore(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot be cut")
	}
	// One huge value ends the file, and its span goes to another goroutine.
	fill := []func(*bbolt.Tx) error{bolttest.Fill(0, 20_000, 100, 0.5), bolttest.Fill(0, 1, 8<<20, 0.5)}
	source, copied := create(t, fill...), create(t, fill...)
	bolttest.View(t, source, func(a *bbolt.Tx) {
		bolttest.View(t, copied, func(b *bbolt.Tx) {
			value := a.Bucket([]byte("data")).Get(bolttest.Key(0))
			end := uintptr(unsafe.Pointer(&value[len(value)-1])) - a.DB().Info().Data
			testutil.Must(t, os.Truncate(source, int64(end)-1<<20))
			for cores := 1; cores <= 4; cores++ {
				if err := compare.Equal(t.Context(), cores, a, b, func(int64) {}); !errors.Is(err, store.CodeDamaged) {
					t.Errorf("on %d cores: got %v", cores, err)
				}
			}
		})
	})
}

func TestWrongBranchKeyIsFound(t *testing.T) {
	fill := bolttest.Fill(0, 500, 0, 0.5)
	for _, shift := range []int{-1, 1} {
		path := create(t, fill)
		var root int
		bolttest.View(t, path, func(tx *bbolt.Tx) { root = int(tx.Bucket([]byte("data")).Root()) * 4096 })
		raw, err := os.ReadFile(path)
		testutil.Must(t, err)
		second := root + bytes.Index(raw[root:], bolttest.Key(0)) + len(bolttest.Key(0))
		var n int
		_, err = fmt.Sscanf(string(raw[second:second+13]), "key-%d", &n)
		testutil.Must(t, err)
		bolttest.Patch(t, path, int64(second), bolttest.Key(n+shift))
		if err := equal(t, create(t, fill), path); !errors.Is(err, store.CodeMismatch) {
			t.Errorf("shifted by %d: got %v", shift, err)
		}
	}
}

func TestDigestIsTheDocumentedOne(t *testing.T) {
	mark := func(tag string, n byte) string { return tag + "\x00\x00\x00\x00\x00\x00\x00" + string(n) }
	encoded := "tamp bbolt digest 1\n" + mark("B", 0) + mark("K", 4) + "data" + mark("B", 0) +
		mark("K", 13) + "key-000000000" + mark("V", 2) + "va" + mark("E", 0) + mark("E", 0)
	if got, want := digest(t, create(t, bolttest.Fill(0, 1, 2, 1))), fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(encoded))); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
