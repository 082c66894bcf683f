package lsm_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

// libraryFormats are the oldest and the newest format of each Pebble library.
var libraryFormats = []owner{oldOwner, {version: 1, format: 16}, {version: 2, format: 13}, newOwner}

func (d db) checkpoint(dir string) {
	d.do(func(p *v1.DB) error { return p.Checkpoint(dir, v1.WithFlushedWAL()) },
		func(p *v2.DB) error { return p.Checkpoint(dir, v2.WithFlushedWAL()) })
}

func (d db) syncLog() {
	d.do(func(p *v1.DB) error { return p.LogData(nil, v1.Sync) }, func(p *v2.DB) error { return p.LogData(nil, v2.Sync) })
}

// awaitClockTick returns when new files get a later time than the files made so far.
// A file system's clock can stand still for some milliseconds.
func awaitClockTick(t *testing.T) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "clock")
	now := func() time.Time {
		testutil.Must(t, os.RemoveAll(path))
		testutil.Must(t, os.WriteFile(path, nil, 0o600))
		created, known := disk.Created(path)
		if !known {
			t.Skip("this file system does not record when files were created")
		}
		return created
	}
	for start := time.Now(); !now().After(start); {
		time.Sleep(time.Millisecond)
	}
}

// copyOpenStore starts again if Pebble deletes an obsolete file during the copy.
func copyOpenStore(t *testing.T, dir, backup string) {
	t.Helper()
	err := os.CopyFS(backup, os.DirFS(dir))
	for tries := 0; errors.Is(err, fs.ErrNotExist) && tries < 100; tries++ {
		testutil.Must(t, os.RemoveAll(backup))
		err = os.CopyFS(backup, os.DirFS(dir))
	}
	testutil.Must(t, err)
}

func TestABackupNeverTakesInTheLogsOfItsOriginal(t *testing.T) {
	const keys = 2000
	deleteMost := func(d db) {
		for i := range keys - 100 {
			d.delete(key(i))
		}
	}
	backUp := map[string]func(t *testing.T, d db, dir, backup string){
		"checkpoint": func(_ *testing.T, d db, _, backup string) { d.checkpoint(backup) },
		"copy": func(t *testing.T, d db, dir, backup string) {
			d.syncLog()
			awaitClockTick(t)
			copyOpenStore(t, dir, backup)
			awaitClockTick(t)
		},
	}
	afterwards := map[string]func(t *testing.T, o owner, d db, dir string){
		"deletes": func(_ *testing.T, _ owner, d db, _ string) {
			deleteMost(d)
			d.close()
		},
		"restarts": func(t *testing.T, o owner, d db, dir string) {
			d.close()
			o.open(t, dir).close()
		},
		"flushes and deletes": func(_ *testing.T, _ owner, d db, _ string) {
			d.flush()
			deleteMost(d)
			d.close()
		},
	}
	each(t, func(t *testing.T, o owner) {
		for kind, takeBackup := range backUp {
			for event, goOn := range afterwards {
				t.Run(kind+" whose original "+event, func(t *testing.T) {
					dir := t.TempDir()
					backup := filepath.Join(t.TempDir(), "backup")
					o.walDir = t.TempDir()
					o.bloat(t, dir, keys)
					d := o.open(t, dir)
					d.merge([]byte("newest"), []byte("write"))
					takeBackup(t, d, dir, backup)
					goOn(t, o, d, dir)

					refuses(t, o.closed(backup), backup, store.CodeUnsupported, kind)
					estimate, err := o.closed(backup).Estimate(t.Context(), store.Request{})
					if err != nil || estimate.Before != sizeOf(t, backup, "*") || !strings.Contains(estimate.Refusal, kind) {
						t.Errorf("Estimate = %+v, %v; want the backup's own size, and the refusal", estimate, err)
					}
					o.compact(t, dir, store.Request{Verify: true})
				})
			}
		}
	}, libraryFormats...)
}

// The second copy is younger than the original's last write, but holds an older state.
func TestACopyOfABackupNeverTakesInTheLogsOfItsOriginal(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		first := filepath.Join(t.TempDir(), "first")
		second := filepath.Join(t.TempDir(), "second")
		o.walDir = t.TempDir()
		o.bloat(t, dir, 200)
		d := o.open(t, dir)
		d.merge([]byte("newest"), []byte("write"))
		d.syncLog()
		copyOpenStore(t, dir, first)
		d.delete(key(0))
		d.close()
		awaitClockTick(t)
		disktest.Copy(t, first, second)
		refuses(t, o.closed(second), second, store.CodeUnsupported, "older than this store's files")
	}, libraryFormats...)
}

func TestACheckpointWithoutASeparateWALKeepsItsContent(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		backup := filepath.Join(t.TempDir(), "backup")
		o.bloat(t, dir, 2000)
		d := o.open(t, dir)
		d.merge([]byte("newest"), []byte("write"))
		d.checkpoint(backup)
		d.close()
		original := disktest.Fingerprint(t, dir)
		if result := o.compact(t, backup, store.Request{Mode: store.Optimize, Verify: true}); result.Written == 0 {
			t.Errorf("got %+v, want a rewrite", result)
		}
		if disktest.Fingerprint(t, dir) != original {
			t.Error("compacting the checkpoint changed its original")
		}
	}, libraryFormats...)
}

// The owner's own logs must be accepted however often it has flushed, recycled a
// log, started a new MANIFEST or been compacted by tamp.
func TestAStoreAlwaysTakesInItsOwnSeparateLogs(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.walDir = t.TempDir()
		o.v1 = func(options *v1.Options) { options.MaxManifestFileSize = 1 }
		o.v2 = func(options *v2.Options) { options.MaxManifestFileSize = 1 }
		for flushes := range 5 {
			d := o.open(t, dir)
			for range flushes {
				d.fill(100)
				d.flush()
				awaitClockTick(t)
			}
			d.merge([]byte("newest"), []byte("write"))
			d.close()
			o.compact(t, dir, store.Request{Mode: store.Optimize})
			o.compact(t, dir, store.Request{Mode: store.Optimize})
		}
	}, libraryFormats...)
}

func TestFiguresAreThoseOfTheDiskWhenTablesAreLinked(t *testing.T) {
	links := map[string]func(table, other string) error{
		"hard": os.Link,
		"symbolic": func(table, other string) error {
			if err := os.Rename(table, other); err != nil {
				return err
			}
			return os.Symlink(other, table)
		},
	}
	each(t, func(t *testing.T, o owner) {
		for kind, link := range links {
			t.Run(kind, func(t *testing.T) {
				root := disktest.Small(t, 64<<20)
				dir := filepath.Join(root, "db")
				others := filepath.Join(root, "others")
				o.bloat(t, dir, 20_000)
				o.tidy(t, dir)
				testutil.Must(t, os.Mkdir(others, 0o700))
				for _, table := range glob(t, dir, "*.sst") {
					testutil.Must(t, link(table, filepath.Join(others, filepath.Base(table))))
				}
				s := o.closed(dir)
				kept := disktest.Fingerprint(t, others)

				result := o.compact(t, dir, store.Request{})
				if result.Written != 0 || !strings.Contains(result.Skipped, "hard links") {
					t.Errorf("reclaim gave %+v, want the store left alone because of its links", result)
				}
				info, err := s.Inspect(t.Context(), false)
				if err != nil || info.Reclaimable > info.Size/100 || !strings.Contains(strings.Join(info.Notes, " "), "hard links") {
					t.Errorf("Inspect = %+v, %v; want nothing reclaimable, and the links named", info, err)
				}

				optimize := store.Request{Mode: store.Optimize}
				estimate, err := s.Estimate(t.Context(), optimize)
				testutil.Must(t, err)
				disktest.Leave(t, root, estimate.Scratch/2)
				_, err = s.Compact(t.Context(), optimize)
				if store.CodeOf(err) != store.CodeNoSpace || !strings.Contains(err.Error(), "hard links") {
					t.Errorf("with half the stated need: got %v, want no_space with the links named", err)
				}
				disktest.Leave(t, root, estimate.Scratch+4096)
				result = o.compact(t, dir, optimize)
				free, err := disk.Free(root)
				testutil.Must(t, err)
				// The figures are lengths, and the disk rounds each file up to a block.
				rounding := 4096 * int64(len(glob(t, dir, "*")))
				if gained := free - estimate.Scratch; gained > result.Freed()+rounding || gained < result.Freed()-rounding {
					t.Errorf("reported %d bytes freed, want the disk's %d, within %d", result.Freed(), gained, rounding)
				}
				wantShare(t, "the estimated loss of space", -estimate.Freed, -result.Freed(), 0.9, 1.1)
				if !strings.Contains(strings.Join(result.Notes, " "), "hard links") {
					t.Errorf("the notes are %q, want the links named", result.Notes)
				}
				if disktest.Fingerprint(t, others) != kept {
					t.Error("the linked files changed")
				}
			})
		}
	})
}

func TestAnOpenStoreDoesNotCountWhatItsCheckpointKeeps(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		o.bloat(t, dir, 10_000)
		d := o.open(t, dir)
		defer d.close()
		d.checkpoint(filepath.Join(t.TempDir(), "backup"))
		shared := sizeOf(t, dir, "*.sst")
		if result := d.tamp(store.Request{}); result.Written != 0 || !strings.Contains(result.Skipped, "hard links") {
			t.Errorf("reclaim gave %+v, want the store left alone because of its links", result)
		}
		result := d.tamp(store.Request{Mode: store.Optimize})
		if result.Linked != shared || result.Freed() >= 0 {
			t.Errorf("optimize gave %+v, want %d linked bytes and a loss of space", result, shared)
		}
	})
}

// restore replaces dir with a copy of itself, as restoring a backup does. With keepTimes
// the new files have the old ones' modification times, as after cp -a or tar.
func restore(t *testing.T, dir string, keepTimes bool) {
	t.Helper()
	backup := filepath.Join(t.TempDir(), "backup")
	testutil.Must(t, os.Rename(dir, backup))
	awaitClockTick(t)
	testutil.Must(t, os.CopyFS(dir, os.DirFS(backup)))
	if !keepTimes {
		return
	}
	for _, path := range glob(t, backup, "*") {
		modified := testutil.Value(os.Stat(path))(t).ModTime()
		testutil.Must(t, os.Chtimes(filepath.Join(dir, filepath.Base(path)), modified, modified))
	}
}

func TestAStoreThatWasRestoredWithItsWAL(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		for name, test := range map[string]struct {
			walFirst, keepTimes bool
			refusal             string
		}{
			"store first, times kept": {keepTimes: true},
			"WAL first, times kept":   {walFirst: true, keepTimes: true},
			"store first, times lost": {refusal: "begun after this store was last open"},
			"WAL first, times lost":   {walFirst: true, refusal: "older than this store's files"},
		} {
			t.Run(name, func(t *testing.T) {
				dir := t.TempDir()
				o.walDir = t.TempDir()
				o.writeToWAL(t, dir)
				want := o.content(t, dir)
				order := []string{dir, o.walDir}
				if test.walFirst {
					slices.Reverse(order)
				}
				for _, path := range order {
					restore(t, path, test.keepTimes)
				}
				if test.refusal != "" {
					refuses(t, o.closed(dir), dir, store.CodeUnsupported, test.refusal)
					return
				}
				if result := o.compact(t, dir, store.Request{Verify: true}); result.Written == 0 {
					t.Errorf("got %+v, want a rewrite", result)
				}
				if got := o.content(t, dir); got != want {
					t.Errorf("the content is %s, want %s as before the backup", got, want)
				}
			})
		}
	})
}
