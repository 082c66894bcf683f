package bolt_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

// kept is what a compaction keeps besides the content.
type kept struct {
	pageSize, txID int
	storesFreelist bool
}

func header(t bolttest.T, path string) (k kept) {
	bolttest.View(t, path, func(tx *bbolt.Tx) { k.pageSize, k.txID = tx.DB().Info().PageSize, tx.ID() })
	raw, err := os.ReadFile(path)
	testutil.Must(t, err)
	k.storesFreelist = binary.NativeEndian.Uint64(raw[k.txID%2*k.pageSize+48:]) != math.MaxUint64
	return k
}

// randomChange depends only on its seed and on the content that it meets.
func randomChange(seed uint64) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		r := rand.New(rand.NewPCG(seed, 0))
		return changeBucket(r, tx.Cursor().Bucket(), 0)
	}
}

func changeBucket(r *rand.Rand, b *bbolt.Bucket, depth int) error {
	pick := func(choices ...int) int { return choices[r.IntN(len(choices))] }
	if r.IntN(2) == 0 {
		if err := b.SetSequence(r.Uint64()); err != nil {
			return err
		}
	}
	if depth > 0 {
		var doomed [][]byte
		tenths := pick(0, 3, 9, 10)
		cursor := b.Cursor()
		for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
			if b.Bucket(key) == nil && r.IntN(10) < tenths {
				doomed = append(doomed, bytes.Clone(key))
			}
		}
		for _, key := range doomed {
			if err := b.Delete(key); err != nil {
				return err
			}
		}
		keySize, valueSize := pick(1, 8, 8, 300, 3000, bbolt.MaxKeySize-5), pick(1, 1, 30, 700, 5000, 150_000)
		for range min(pick(0, 1, 3, 40, 400), 1+150_000/(keySize+valueSize)) {
			key := append(fmt.Appendf(nil, "%04d", r.IntN(2000)), make([]byte, r.IntN(keySize))...)
			if err := b.Put(key, bytes.Repeat([]byte{byte(r.Uint32())}, r.IntN(valueSize))); err != nil {
				return err
			}
		}
	}
	for i := range max(3-depth, 0) {
		if r.IntN(3) == 0 {
			continue
		}
		child, err := b.CreateBucketIfNotExists(fmt.Appendf(nil, "%04d-bucket", i*700))
		if err == nil {
			err = changeBucket(r, child, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestRandomContentMatchesItsTwin(t *testing.T) {
	t.Parallel()
	path, twin := filepath.Join(t.TempDir(), "store.db"), filepath.Join(t.TempDir(), "twin.db")
	pageSizes := rapid.SampledFrom([]int{1024, 2048, 4096, 16384, 65536})
	rapid.Check(t, func(rt *rapid.T) {
		testutil.Must(rt, os.RemoveAll(path))
		opts := bbolt.Options{PageSize: pageSizes.Draw(rt, "page size"), NoFreelistSync: rapid.Bool().Draw(rt, "no freelist")}
		changes := func(label string, least int) (all []func(*bbolt.Tx) error) {
			for _, seed := range rapid.SliceOfN(rapid.Uint64(), least, 3).Draw(rt, label) {
				all = append(all, randomChange(seed))
			}
			return all
		}
		bolttest.Update(rt, path, opts, changes("before", 0)...)
		testutil.Must(rt, os.Truncate(path, 2*bolttest.Size(rt, path))) // so that optimize is never skipped
		disktest.Copy(t, path, twin)
		want := header(rt, path)

		req := store.Request{Mode: store.Optimize}
		if target := pageSizes.Draw(rt, "target"); target != want.pageSize && rapid.Bool().Draw(rt, "migrate") {
			req, want.pageSize = store.Request{Mode: store.Migrate, Layout: store.Layout{PageSize: target}}, target
		}
		result, err := bolt.Closed(path).Compact(t.Context(), req)
		testutil.Must(rt, err)
		if got := header(rt, path); got != want || result.Skipped != "" {
			rt.Fatalf("header %+v, want %+v; result %+v", got, want, result)
		}
		bolttest.Check(rt, path)
		if bolttest.Content(rt, path) != bolttest.Content(rt, twin) {
			rt.Fatalf("the content changed")
		}

		later := changes("after", 1)
		bolttest.Update(rt, path, opts, later...)
		bolttest.Update(rt, twin, opts, later...)
		bolttest.Check(rt, path)
		if bolttest.Content(rt, path) != bolttest.Content(rt, twin) {
			rt.Fatalf("further writes had another effect on the copy")
		}
	})
}

// Every number of leaves gives the last branch page another number of children,
// and bbolt panics if it deletes under a branch that has only one.
func TestOwnerCanDeleteFromTheEndOfAnyTree(t *testing.T) {
	t.Parallel()
	key := func(i int) []byte { return append(bolttest.Key(i), make([]byte, 200)...) }
	for count := 1; count < 90; count += 2 {
		path := filepath.Join(t.TempDir(), "store.db")
		bolttest.Update(t, path, small, func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucket([]byte("data"))
			for i := 0; i < count && err == nil; i++ {
				err = b.Put(key(i), make([]byte, 650))
			}
			return err
		})
		compact(t, path, store.Request{Mode: store.Migrate, Layout: store.Layout{PageSize: 1024}})
		bolttest.Update(t, path, small, func(tx *bbolt.Tx) error { return tx.Bucket([]byte("data")).Delete(key(count - 1)) })
		bolttest.Check(t, path)
	}
}

func TestExtremeShapes(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*bbolt.Tx) error{
		"nested 3000 deep": func(tx *bbolt.Tx) (err error) {
			b := tx.Cursor().Bucket()
			for i := 0; i < 3000 && err == nil; i++ {
				b, err = b.CreateBucket([]byte("b"))
			}
			return err
		},
		"more tiny keys than a page can count": func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucket([]byte("data"))
			for i := 0; i < 70_000 && err == nil; i++ {
				err = b.Put([]byte{byte(i >> 16), byte(i >> 8), byte(i)}, nil)
			}
			return err
		},
		"a huge value before a bucket": func(tx *bbolt.Tx) error {
			testutil.Must(t, bolttest.Fill(0, 1, 9<<20, 1)(tx))
			_, err := tx.Bucket([]byte("data")).CreateBucket([]byte("z"))
			return err
		},
	} {
		path := filepath.Join(t.TempDir(), "store.db")
		bolttest.Update(t, path, bbolt.Options{PageSize: 2048}, change)
		target := 1024
		if name == "more tiny keys than a page can count" {
			target = store.MaxPageSize
		}
		compact(t, path, store.Request{Mode: store.Migrate, Layout: store.Layout{PageSize: target}, Verify: true})
		bolttest.Check(t, path)
	}
}

// The library reads the root bucket's sequence but never commits a new one, so
// it is put into the file by hand.
func TestRootSequenceIsKept(t *testing.T) {
	path := bloated(t)
	raw, err := os.ReadFile(path)
	testutil.Must(t, err)
	meta, err := page.ReadMeta(bytes.NewReader(raw), int64(len(raw)))
	testutil.Must(t, err)
	meta.Sequence = 77
	slot := page.ID(meta.TxID % 2)
	bolttest.Patch(t, path, int64(slot)*pageSize, meta.Encode(slot))
	compact(t, path, store.Request{})
	bolttest.View(t, path, func(tx *bbolt.Tx) {
		if got := tx.Cursor().Bucket().Sequence(); got != 77 {
			t.Errorf("the sequence is %d", got)
		}
	})
}
