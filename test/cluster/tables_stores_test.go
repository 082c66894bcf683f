package cluster

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/store"
)

func TestFilesThatTheSnapshotStoreLosesAreUploadedAgain(t *testing.T) {
	r := singleNodeRig(t)
	tb, a, snapshots := r.watchedTable(1, "commit.interval=1h")
	tb.write(generation(100, 1)...)
	tb.commit()
	tb.commit()
	data := snapshots.files("*.data.sst")[0]
	back := func(path string) {
		natstest.Eventually(t, path, func() bool {
			_, err := os.Stat(path)
			return err == nil
		})
	}

	snapshots.refuse.Store(new(func(call, _ string) bool { return call == "put" }))
	r.check(os.Remove(data))
	natstest.Eventually(t, "the problem", func() bool { return strings.Contains(tb.describe()[0].Problem, filepath.Base(data)) })
	snapshots.refuse.Store(nil)
	back(data)
	natstest.Eventually(t, "no problem", func() bool { return tb.describe()[0].Problem == "" })

	a.stop()
	r.check(os.Remove(data))
	a = r.tableExecutor("a", tablehost.Config{Snapshots: snapshots, Dir: a.dir})
	began := time.Now()
	back(data)
	if time.Since(began) > 45*time.Second {
		t.Error("a start waits for the periodic sweep, want a sweep at once")
	}

	a.stop()
	b := r.tableExecutor("b", snapshots.config())
	tb.wantScan()
	latest := snapshots.files("*-2-*.snapshot")[0]
	r.check(os.Remove(latest))
	back(latest)
	b.stop()
	r.tableExecutor("c", snapshots.config())
	tb.wantScan()
}

func TestACommitUploadsAgainWhatWasLostSinceTheLastSweep(t *testing.T) {
	r := singleNodeRig(t)
	snapshots := r.snapshotStore()
	config := tablehost.Config{Snapshots: snapshots}
	a := r.tableExecutor("a", config)
	tb := r.table(1, "commit.interval=1h")
	tb.write(generation(100, 1)...)
	tb.commit()
	r.check(os.Remove(snapshots.files("*.data.sst")[0]))
	// Each new file is lost too, just after its first upload.
	var uploaded sync.Map
	snapshots.afterPut.Store(new(func(name string) {
		if _, again := uploaded.LoadOrStore(name, true); !again {
			if err := os.Remove(filepath.Join(snapshots.path, name)); err != nil {
				t.Error(err)
			}
		}
	}))
	tb.write(upsert("later", 1))
	tb.commit()
	a.stop()
	r.tableExecutor("b", config)
	tb.wantScan()
}

func TestACommitFailsAndKeepsTheLogWhileAFileCannotBePutBack(t *testing.T) {
	r := singleNodeRig(t)
	snapshots := r.snapshotStore()
	config := tablehost.Config{Snapshots: snapshots}
	a := r.tableExecutor("a", config)
	tb := r.table(1, "commit.interval=1h")
	tb.write(generation(100, 1)...)
	tb.commit()
	data := snapshots.files("*.data.sst")[0]
	backup := testutil.Value(os.ReadFile(data))(r)
	r.check(os.Remove(data))
	r.check(os.WriteFile(a.files()[0], append([]byte{^backup[0]}, backup[1:]...), 0o600))
	tb.write(upsert("later", 1))
	_, err := tb.Commit(r.Context(), "", "")
	r.wantFailure(err, store.CodeDamaged, filepath.Base(data))
	if id := tb.describe()[0].Snapshot; id != 1 || slices.Contains(snapshots.files("*"), data) {
		t.Errorf("got snapshot %d with %v, want snapshot 1 and no upload of the bad copy", id, snapshots.files("*"))
	}
	a.stop()
	r.check(os.WriteFile(data, backup, 0o600))
	r.tableExecutor("b", config)
	tb.wantScan()
}

// logWatcher is a log destination that records whether some words were logged.
type logWatcher struct {
	words string
	atomic.Bool
}

func (h *logWatcher) Write(line []byte) (int, error) {
	if strings.Contains(string(line), h.words) {
		h.Store(true)
	}
	return len(line), nil
}

func TestABucketGoesOnlyWhereItsSnapshotCanBeRead(t *testing.T) {
	r := singleNodeRig(t)
	tb, a, snapshots := r.watchedTable(4, "commit.interval=1h")
	tb.write(generation(100, 1)...)
	tb.commit()

	warning := &logWatcher{words: "same snapshot store"}
	log := r.log
	r.log = slog.New(slog.NewTextHandler(warning, nil))
	r.tableExecutor("0-odd", tablehost.Config{})
	r.log = log
	natstest.Eventually(t, "the warning", warning.Load)
	link := filepath.Join(t.TempDir(), "mounted-elsewhere")
	r.check(os.Symlink(snapshots.path, link))
	b := r.tableExecutor("b", tablehost.Config{Snapshots: blob.Dir(link)})
	tb.awaitLeaders(map[string]int{"a": 2, "b": 2})
	tb.wantScan()

	a.stop()
	b.stop()
	natstest.Eventually(t, "the problem", func() bool { return strings.Contains(tb.describe()[0].Problem, "no executor that is up reads") })
	r.check(r.client.DropTable(r.Context(), orders))
}
