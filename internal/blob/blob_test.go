package blob_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/blob/s3"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
)

// large takes several chunks, and two parts in S3.
const large = 9<<20 + 17

func TestMain(m *testing.M) {
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"} {
		if err := os.Setenv(name, "test"); err != nil {
			panic(err)
		}
	}
	// These tests mostly wait for elections and timeouts, so more run than there are cores.
	_ = flag.Set("test.parallel", "6")
	m.Run()
}

type fixture struct {
	*testing.T
	blob.Store
	// traces counts all that the backend holds, named or not.
	traces func() int
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onAll(t *testing.T, test func(fixture)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) fixture{
		"one node":    func(t *testing.T) fixture { return onNATS(t, natstest.Single(t)).fixture },
		"three nodes": func(t *testing.T) fixture { return onNATS(t, natstest.Cluster(t)).fixture },
		"directory":   func(t *testing.T) fixture { return onDir(t, t.TempDir()) },
		"s3":          onS3,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(open(t))
		})
	}
}

func onDir(t *testing.T, root string) fixture {
	return fixture{t, blob.Dir(root), func() int {
		n := -1
		check(t, filepath.WalkDir(root, func(_ string, _ fs.DirEntry, err error) error { n++; return err }))
		return n
	}}
}

func onS3(t *testing.T) fixture {
	backend := s3mem.New()
	check(t, backend.CreateBucket("bucket"))
	handler := gofakes3.New(backend).Server()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	s, err := s3.Open("s3://bucket/some/prefix?region=test&endpoint=" + server.URL)
	check(t, err)
	return fixture{t, s, func() int {
		listed := httptest.NewRecorder()
		for _, target := range []string{"/bucket", "/bucket?uploads"} {
			handler.ServeHTTP(listed, httptest.NewRequest(http.MethodGet, target, nil))
		}
		return strings.Count(listed.Body.String(), "<Key>")
	}}
}

func noise(size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{byte(size)}), size)
}

// hook is an empty reader, or a writer to nowhere, that calls a function.
type hook func()

func (h hook) Read([]byte) (int, error)    { h(); return 0, io.EOF }
func (h hook) Write(p []byte) (int, error) { h(); return len(p), nil }

// interrupted is a large content that calls a function shortly before its end.
func interrupted(by func()) io.Reader {
	content := noise(large)
	return io.MultiReader(io.LimitReader(content, large-1<<19), hook(by), content)
}

func (f fixture) put(name string, size int64) {
	f.Helper()
	check(f.T, f.Put(f.Context(), name, noise(size), size))
}

func (f fixture) holds(name string, size int64) {
	f.Helper()
	var got bytes.Buffer
	check(f.T, f.Get(f.Context(), name, &got))
	if want, _ := io.ReadAll(noise(size)); !bytes.Equal(got.Bytes(), want) {
		f.Errorf("%s: got %d bytes that are not the %d put", name, got.Len(), size)
	}
}

func (f fixture) fails(err error, want store.Code) {
	f.Helper()
	if store.CodeOf(err) != want {
		f.Errorf("got %v (%s), want %s", err, store.CodeOf(err), want)
	}
}

func (f fixture) lists(want ...string) {
	f.Helper()
	objects, err := f.List(f.Context())
	check(f.T, err)
	var got []string
	for _, object := range objects {
		got = append(got, object.Name)
		if time.Since(object.Modified).Abs() > 10*time.Minute {
			f.Errorf("%s was modified at %v", object.Name, object.Modified)
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		f.Errorf("listed %q, want %q", got, want)
	}
}

func (f fixture) isEmpty() {
	f.Helper()
	f.lists()
	if n := f.traces(); n != 0 {
		f.Errorf("%d traces are left", n)
	}
}

func TestWhatIsPutIsReadListedAndDeletedWithoutTrace(t *testing.T) {
	onAll(t, func(f fixture) {
		longest := strings.Repeat("x", 255) + "/" + strings.Repeat("y", 254) + "/z"
		sizes := map[string]int64{"empty": 0, "a/b/one.sst": 1, "a/b/A=2F_-": 256 << 10, "a/large": large, longest: 7}
		var names []string
		for name, size := range sizes {
			f.put(name, size)
			names = append(names, name)
		}
		f.put("a/b/one.sst", 1)
		for _, absent := range []string{"other", "a", "a/b/one", "empty/below"} {
			f.fails(f.Get(f.Context(), absent, io.Discard), store.CodeNotFound)
			check(f.T, f.Delete(f.Context(), absent))
		}
		check(f.T, f.Tidy(f.Context(), time.Now().Add(time.Hour)))
		f.lists(names...)
		for name, size := range sizes {
			f.holds(name, size)
			check(f.T, f.Delete(f.Context(), name))
			f.fails(f.Get(f.Context(), name, io.Discard), store.CodeNotFound)
		}
		f.isEmpty()
	})
}

func TestBadCallsChangeNothing(t *testing.T) {
	onAll(t, func(f fixture) {
		ctx := f.Context()
		for _, name := range []string{"", "/a", "a/", "a//b", "../a", "a/.b", `a\b`, "a b", "*", "é", "a\n",
			strings.Repeat("a", 256), strings.Repeat("a/", 256) + "a"} {
			f.fails(f.Put(ctx, name, noise(1), 1), store.CodeInvalid)
			f.fails(f.Get(ctx, name, io.Discard), store.CodeInvalid)
			f.fails(f.Delete(ctx, name), store.CodeInvalid)
		}
		for _, size := range []int64{-1, 0, 5, large - 1, 1 << 40} {
			f.fails(f.Put(ctx, "a/long", noise(large), size), store.CodeInvalid)
		}
		broken := errors.New("broken")
		for _, size := range []int64{5, large} {
			if err := f.Put(ctx, "a/short", noise(size-1), size); !errors.Is(err, io.ErrUnexpectedEOF) {
				f.Errorf("short content: %v", err)
			}
			if err := f.Put(ctx, "a/broken", io.MultiReader(noise(size), iotest.ErrReader(broken)), size); !errors.Is(err, broken) {
				f.Errorf("content that fails at its end: %v", err)
			}
		}
		f.isEmpty()

		f.put("kept", 10)
		f.fails(f.Put(ctx, "kept", noise(11), 10), store.CodeInvalid)
		r, w := io.Pipe()
		r.CloseWithError(fs.ErrNotExist)
		f.fails(f.Get(ctx, "kept", w), store.CodeInternal)
		ended, cancel := context.WithCancel(ctx)
		cancel()
		f.fails(f.Delete(ended, "kept"), store.CodeCancelled)
		f.holds("kept", 10)
	})
}

func TestTidyTakesOnlyUploadsThatStoodStillBeforeTheCutoff(t *testing.T) {
	onAll(t, func(f fixture) {
		tidy := func(offset time.Duration) func() {
			return func() {
				f.lists()
				if err := f.Tidy(f.Context(), time.Now().Add(offset)); err != nil {
					f.Error(err)
				}
			}
		}
		if err := f.Put(f.Context(), "a/b", interrupted(tidy(time.Hour)), large); err == nil || store.CodeOf(err) == store.CodeNotFound {
			f.Errorf("an upload that was tidied away gave %v", err)
		}
		f.isEmpty()

		ctx, cancel := context.WithCancel(f.Context())
		f.fails(f.Put(ctx, "a/b", interrupted(cancel), large), store.CodeCancelled)
		natstest.Eventually(f, "nothing is left", func() bool { tidy(time.Hour)(); return f.traces() == 0 })

		check(f.T, f.Put(f.Context(), "a/b", interrupted(tidy(-time.Hour)), large))
		f.holds("a/b", large)
	})
}

func TestCallsRunSideBySide(t *testing.T) {
	onAll(t, func(f fixture) {
		var group sync.WaitGroup
		for worker := range 4 {
			group.Go(func() {
				ctx := f.Context()
				for round := range 25 {
					name := fmt.Sprintf("a/b/c/%d-%d", worker, round)
					err := errors.Join(f.Put(ctx, name, noise(9), 9), f.Tidy(ctx, time.Now().Add(-time.Hour)), f.Get(ctx, name, io.Discard))
					objects, errList := f.List(ctx)
					listed := slices.ContainsFunc(objects, func(o blob.Object) bool { return o.Name == name })
					if err := errors.Join(err, errList, f.Delete(ctx, name)); err != nil || !listed {
						f.Errorf("%s: listed %v, %v", name, listed, err)
					}
				}
			})
		}
		group.Wait()
		f.isEmpty()
	})
}
