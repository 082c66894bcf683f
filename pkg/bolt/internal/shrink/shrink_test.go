package shrink_test

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt/internal/pack"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/shrink"
)

var fileSize = flag.Int("size", 6<<20, "bytes of each file in TestEveryShapeEndsNearItsCopy")

// shrinkFile checks every page of the file, as a caller of Run must, and shrinks it
// without any spare disk. Wrap, if it is not nil, stands between Run and the file.
func shrinkFile(ctx context.Context, t testutil.T, path string, wrap func(*os.File) shrink.Output) (shrink.Result, pack.Plan, error) {
	t.Helper()
	f := testutil.Value(os.OpenFile(path, os.O_RDWR, 0))(t)
	defer func() { testutil.Must(t, f.Close()) }()
	meta := testutil.Value(page.ReadMeta(f, bolttest.Size(t, path)))(t)
	testutil.Must(t, page.CheckTail(ctx, f, meta, bolttest.Size(t, path)))
	tree := testutil.Value(page.Map(f, meta))(t)
	plan := testutil.Value(pack.Measure(ctx, tree, 0, nil))(t)
	testutil.Must(t, tree.CheckFreelist(plan.Used))
	defer func() { testutil.Must(t, tree.Close()) }()
	opts := shrink.Options{Chunk: pack.MaxChunk}
	if wrap != nil {
		opts.Output = wrap(f)
	}
	result, err := shrink.Run(ctx, f, tree, opts)
	return result, plan, err
}

// unsynced spares a test the time of real syncs.
type unsynced struct {
	*os.File
	syncs *int
}

func (u unsynced) Sync() error {
	*u.syncs++
	return nil
}

func withoutSyncs(f *os.File) shrink.Output { return unsynced{f, new(int)} }

func TestEveryShapeEndsNearItsCopy(t *testing.T) {
	for _, shape := range bolttest.Shapes {
		t.Run(string(shape), func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "db")
			shape.Make(t, path, bbolt.Options{PageSize: 4096}, *fileSize, 1)
			content, before := bolttest.Content(t, path), bolttest.Size(t, path)

			syncs, start := 0, time.Now()
			result, plan, err := shrinkFile(t.Context(), t, path, func(f *os.File) shrink.Output { return unsynced{f, &syncs} })
			testutil.Must(t, err)
			after, copied := bolttest.Size(t, path), plan.Meta.Size()
			t.Logf("%d to %d bytes, %.3f of the copy; wrote %.2f of it, with %d syncs, in %v",
				before, after, float64(after)/float64(copied), float64(result.Written)/float64(copied), syncs, time.Since(start))
			slack := int64(4 * 4096)
			if shape == bolttest.LongKeys { // whose path from the root is many pages long
				slack *= 8
			}
			if after > copied+copied/50+slack {
				t.Errorf("the file has %d bytes, want at most 2%% more than its copy's %d", after, copied)
			}
			bolttest.Check(t, path)
			if bolttest.Content(t, path) != content {
				t.Error("the content changed")
			}

			again, _, err := shrinkFile(t.Context(), t, path, withoutSyncs)
			if err != nil || again.Written > copied/5 {
				t.Errorf("a second run wrote %d bytes (%v), want little of the file's %d", again.Written, err, after)
			}
		})
	}
}
