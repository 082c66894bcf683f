package pack_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt/internal/pack"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

func TestTouchingAheadChangesNoOutcome(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot be cut")
	}
	const pageSize = 1024
	// Each harms a file that is already mapped. second is the offset of the first
	// branch page that is touched ahead of the walk.
	for name, harm := range map[string]func(f *os.File, second int64) error{
		"none":      nil,
		"cut short": func(f *os.File, second int64) error { return f.Truncate(second - second%int64(os.Getpagesize())) },
		"huge count": func(f *os.File, second int64) error {
			_, err := f.WriteAt([]byte{0xFF, 0xFF}, second+10)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "store.db")
			bolttest.Update(t, path, bbolt.Options{PageSize: pageSize}, bolttest.Fill(0, 1500, 100, 0.9))
			var root int
			bolttest.View(t, path, func(tx *bbolt.Tx) { root = int(tx.Bucket([]byte("data")).Root()) * pageSize })
			raw, err := os.ReadFile(path)
			testutil.Must(t, err)
			second := int64(binary.NativeEndian.Uint64(raw[root+page.HeaderSize+page.ElementSize+8:])) * pageSize
			if page.Page(raw[second:]).Kind() != page.Branch {
				t.Fatal("the tree is too low for anything to be touched ahead")
			}
			f, err := os.OpenFile(path, os.O_RDWR, 0)
			testutil.Must(t, err)
			meta, err := page.ReadMeta(f, int64(len(raw)))
			testutil.Must(t, err)
			tree, err := page.Map(f, meta)
			testutil.Must(t, err)
			defer func() { testutil.Must(t, errors.Join(tree.Close(), f.Close())) }()
			var wantErr error
			if harm != nil {
				testutil.Must(t, harm(f, second))
				wantErr = store.CodeDamaged
			}

			want, errAlone := pack.Measure(t.Context(), tree, 0, nil)
			tree.TouchAhead = true
			// Yielding lets the other goroutine get to the harm first.
			got, err := pack.Measure(t.Context(), tree, 0, func(page.Usage) { runtime.Gosched() })
			if !errors.Is(err, wantErr) || fmt.Sprint(got, err) != fmt.Sprint(want, errAlone) {
				t.Errorf("got %v, %v; want %v, %v", got.Meta, err, want.Meta, errAlone)
			}
		})
	}
}

func TestAFailedWriteFailsTheCopy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	bolttest.Update(t, path, bbolt.Options{}, bolttest.Fill(0, 500, 100, 0.9))
	f, err := os.Open(path)
	testutil.Must(t, err)
	meta, err := page.ReadMeta(f, bolttest.Size(t, path))
	testutil.Must(t, err)
	tree, err := page.Map(f, meta)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, errors.Join(tree.Close(), f.Close())) }()
	for _, behind := range []bool{false, true} {
		for _, chunk := range []int{4096, pack.MaxChunk} {
			dst, err := os.Create(path + ".copy")
			testutil.Must(t, err)
			var written int64
			// Only the last chunk fails, or the only one.
			plan, err := pack.Measure(t.Context(), tree, 0, nil)
			testutil.Must(t, err)
			failAt := (plan.Meta.Size() - 1) / int64(chunk) * int64(chunk)
			if failAt == 0 {
				testutil.Must(t, dst.Close())
			}
			_, err = pack.Copy(t.Context(), dst, tree, pack.Options{Chunk: chunk, WriteBehind: behind, OnWrite: func(n int64) {
				written += n
				if written == failAt {
					testutil.Must(t, dst.Close())
				}
			}})
			if !errors.Is(err, os.ErrClosed) || written != failAt {
				t.Errorf("behind %v, chunks of %d: got %v after %d bytes, want a failure after %d", behind, chunk, err, written, failAt)
			}
		}
	}
}
