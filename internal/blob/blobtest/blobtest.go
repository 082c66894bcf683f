// Package blobtest holds the tests that every blob.Store must pass, and their helpers.
package blobtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
)

// Large is a size that takes several chunks in NATS, and two parts in S3.
const Large = 9<<20 + 17

// Fixture is a store under test.
type Fixture struct {
	*testing.T
	blob.Store
	// Leftovers counts all that the backend holds, named or not.
	Leftovers func() int
}

// Run tests the promises of blob.Store, each on a new empty store from open.
func Run(t *testing.T, open func(*testing.T) Fixture) {
	for name, test := range map[string]func(Fixture){
		"what is put is read, listed and deleted": testRoundTrip,
		"bad calls change nothing":                testBadCalls,
		"tidy removes only old uploads":           testTidy,
		"calls run concurrently":                  testConcurrentCalls,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(open(t))
		})
	}
}

// Random returns size bytes that look random, and are the same for the same size.
func Random(size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{byte(size)}), size)
}

// Hook is an empty reader, or a writer to nowhere, that calls a function.
type Hook func()

func (h Hook) Read([]byte) (int, error)    { h(); return 0, io.EOF }
func (h Hook) Write(p []byte) (int, error) { h(); return len(p), nil }

// WithHook returns Random(Large), and calls by shortly before its end.
func WithHook(by func()) io.Reader {
	content := Random(Large)
	return io.MultiReader(io.LimitReader(content, Large-1<<19), Hook(by), content)
}

// PutRandom stores Random(size) under name.
func (f Fixture) PutRandom(name string, size int64) {
	f.Helper()
	testutil.Must(f.T, f.Put(f.Context(), name, Random(size), size))
}

// WantContent fails the test unless name holds Random(size).
func (f Fixture) WantContent(name string, size int64) {
	f.Helper()
	var got bytes.Buffer
	testutil.Must(f.T, f.Get(f.Context(), name, &got))
	if want, _ := io.ReadAll(Random(size)); !bytes.Equal(got.Bytes(), want) {
		f.Errorf("%s: got %d bytes that are not the %d put", name, got.Len(), size)
	}
}

// WantCode fails the test unless err has the wanted code.
func (f Fixture) WantCode(err error, want store.Code) {
	f.Helper()
	if store.CodeOf(err) != want {
		f.Errorf("got %v (%s), want %s", err, store.CodeOf(err), want)
	}
}

// WantNames fails the test unless the store lists exactly the wanted names.
func (f Fixture) WantNames(want ...string) {
	f.Helper()
	objects, err := f.List(f.Context())
	testutil.Must(f.T, err)
	var got []string
	for _, object := range objects {
		got = append(got, object.Name)
		if time.Since(object.Modified).Abs() > 10*time.Minute {
			f.Errorf("%s was modified at %v, want about now", object.Name, object.Modified)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		f.Errorf("listed %q, want %q", got, want)
	}
}

// WantEmpty fails the test unless the backend holds nothing at all.
func (f Fixture) WantEmpty() {
	f.Helper()
	f.WantNames()
	if n := f.Leftovers(); n != 0 {
		f.Errorf("%d entries are left in the backend, want none", n)
	}
}

func testRoundTrip(f Fixture) {
	longest := strings.Repeat("x", 255) + "/" + strings.Repeat("y", 254) + "/z"
	sizes := map[string]int64{"empty": 0, "a/b/one.sst": 1, "a/b/A=2F_-": 256 << 10, "a/large": Large, longest: 7}
	var names []string
	for name, size := range sizes {
		f.PutRandom(name, size)
		names = append(names, name)
	}
	f.PutRandom("a/b/one.sst", 1)
	for _, absent := range []string{"other", "a", "a/b/one", "empty/below"} {
		f.WantCode(f.Get(f.Context(), absent, io.Discard), store.CodeNotFound)
		f.WantCode(f.Get(f.Context(), absent, nil), store.CodeNotFound)
		testutil.Must(f.T, f.Delete(f.Context(), absent))
	}
	testutil.Must(f.T, f.Tidy(f.Context(), time.Now().Add(time.Hour)))
	f.WantNames(names...)
	for name, size := range sizes {
		f.WantContent(name, size)
		testutil.Must(f.T, f.Get(f.Context(), name, nil))
		testutil.Must(f.T, f.Delete(f.Context(), name))
		f.WantCode(f.Get(f.Context(), name, io.Discard), store.CodeNotFound)
	}
	f.WantEmpty()
}

func testBadCalls(f Fixture) {
	ctx := f.Context()
	for _, name := range []string{"", "/a", "a/", "a//b", "../a", "a/.b", `a\b`, "a b", "*", "é", "a\n",
		strings.Repeat("a", 256), strings.Repeat("a/", 256) + "a"} {
		f.WantCode(f.Put(ctx, name, Random(1), 1), store.CodeInvalid)
		f.WantCode(f.Get(ctx, name, io.Discard), store.CodeInvalid)
		f.WantCode(f.Delete(ctx, name), store.CodeInvalid)
	}
	for _, size := range []int64{-1, 0, 5, Large - 1, 1 << 40} {
		f.WantCode(f.Put(ctx, "a/long", Random(Large), size), store.CodeInvalid)
	}
	broken := errors.New("broken")
	for _, size := range []int64{5, Large} {
		if err := f.Put(ctx, "a/short", Random(size-1), size); !errors.Is(err, io.ErrUnexpectedEOF) {
			f.Errorf("short content: got %v, want io.ErrUnexpectedEOF", err)
		}
		if err := f.Put(ctx, "a/broken", io.MultiReader(Random(size), iotest.ErrReader(broken)), size); !errors.Is(err, broken) {
			f.Errorf("content that fails at its end: got %v, want the reader's error", err)
		}
	}
	f.WantEmpty()

	f.PutRandom("kept", 10)
	f.WantCode(f.Put(ctx, "kept", Random(11), 10), store.CodeInvalid)
	r, w := io.Pipe()
	r.CloseWithError(fs.ErrNotExist)
	f.WantCode(f.Get(ctx, "kept", w), store.CodeInternal)
	cancelledCtx, cancel := context.WithCancel(ctx)
	cancel()
	f.WantCode(f.Delete(cancelledCtx, "kept"), store.CodeCancelled)
	f.WantContent("kept", 10)
}

func testTidy(f Fixture) {
	tidy := func(offset time.Duration) func() {
		return func() {
			f.WantNames()
			if err := f.Tidy(f.Context(), time.Now().Add(offset)); err != nil {
				f.Error(err)
			}
		}
	}
	if err := f.Put(f.Context(), "a/b", WithHook(tidy(time.Hour)), Large); err == nil || store.CodeOf(err) == store.CodeNotFound {
		f.Errorf("an upload that was tidied away gave %v, want an error other than not found", err)
	}
	f.WantEmpty()

	ctx, cancel := context.WithCancel(f.Context())
	f.WantCode(f.Put(ctx, "a/b", WithHook(cancel), Large), store.CodeCancelled)
	natstest.Eventually(f, "nothing is left", func() bool { tidy(time.Hour)(); return f.Leftovers() == 0 })

	testutil.Must(f.T, f.Put(f.Context(), "a/b", WithHook(tidy(-time.Hour)), Large))
	f.WantContent("a/b", Large)
}

func testConcurrentCalls(f Fixture) {
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			ctx := f.Context()
			for round := range 25 {
				name := fmt.Sprintf("a/b/c/%d-%d", worker, round)
				err := errors.Join(f.Put(ctx, name, Random(9), 9), f.Tidy(ctx, time.Now().Add(-time.Hour)), f.Get(ctx, name, io.Discard))
				objects, errList := f.List(ctx)
				listed := slices.ContainsFunc(objects, func(o blob.Object) bool { return o.Name == name })
				if err := errors.Join(err, errList, f.Delete(ctx, name)); err != nil || !listed {
					f.Errorf("%s: listed is %v with error %v, want it listed and no error", name, listed, err)
				}
			}
		})
	}
	group.Wait()
	f.WantEmpty()
}
