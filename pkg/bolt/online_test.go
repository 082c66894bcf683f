//go:build unix

package bolt_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

// rewrite is a request that no file of these tests is too dense for.
func rewrite(db *bolt.DB) store.Request {
	return store.Request{Mode: store.Migrate, Layout: store.Layout{PageSize: 4096 + 8192 - db.Info().PageSize}}
}

// open allows any pause, since a loaded machine may not sync within the default.
func open(t bolttest.T, path string, opts bbolt.Options, more ...bolt.Option) *bolt.DB {
	t.Helper()
	opts.NoSync = true
	db, err := bolt.Open(path, 0o600, &opts, append([]bolt.Option{bolt.WithPause(time.Minute)}, more...)...)
	testutil.Must(t, err)
	return db
}

func serve(t *testing.T, more ...bolt.Option) (*bolt.DB, string) {
	path := bloated(t)
	db := open(t, path, small, more...)
	t.Cleanup(func() { testutil.Must(t, db.Close()) })
	return db, path
}

// during calls do before one step.
func during(step swap.Step, do func() error) bolt.Option {
	return bolt.Before(func(now swap.Step) error {
		if now != step {
			return nil
		}
		return do()
	})
}

// content has upstream bbolt read a snapshot of an open database.
func content(t *testing.T, db *bolt.DB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "snapshot.db")
	testutil.Must(t, db.View(func(tx *bbolt.Tx) error { return tx.CopyFile(path, 0o600) }))
	return bolttest.Content(t, path)
}

func reshape(seed uint64) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		r := rand.New(rand.NewPCG(seed, 1))
		name := func() []byte { return fmt.Appendf(nil, "%04d-bucket", 700*r.IntN(3)) }
		from, to := tx.Bucket(name()), tx.Bucket(name())
		child := name()
		switch kind := r.IntN(5); {
		case from == nil:
			return nil
		case kind == 0:
			_ = tx.DeleteBucket(name()) // it may not exist
		case kind == 1 && to != nil && from != to:
			_ = tx.MoveBucket(child, from, to) // or its name may be taken
		case kind == 2 && from.Bucket(child) != nil: // a bucket becomes a key, and later a bucket again
			return errors.Join(from.DeleteBucket(child), from.Put(child, nil))
		default:
			return from.Put(fmt.Appendf(nil, "%04d", r.IntN(2000)), name())
		}
		return nil
	}
}

// anyChange is a transaction that gives the same on equal content, failures too.
func anyChange(seed uint64) func(*bbolt.Tx) error {
	if seed%2 == 0 {
		return reshape(seed)
	}
	return func(tx *bbolt.Tx) error {
		err := tx.ForEach(func(_ []byte, b *bbolt.Bucket) error {
			if name := []byte("0700-bucket"); b.Bucket(name) == nil {
				return b.Delete(name)
			}
			return nil
		})
		err = errors.Join(err, randomChange(seed)(tx))
		if seed%7 == 0 {
			return errors.New("rolled back")
		}
		return err
	}
}

func TestWritesDuringACompactionMatchATwin(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path, twinPath := filepath.Join(dir, "store.db"), filepath.Join(dir, "twin.db")
	rapid.Check(t, func(rt *rapid.T) {
		testutil.Must(rt, errors.Join(os.RemoveAll(path), os.RemoveAll(twinPath)))
		opts := bbolt.Options{
			PageSize: rapid.SampledFrom([]int{1024, 4096, 65536}).Draw(rt, "page size"), NoFreelistSync: rapid.Bool().Draw(rt, "no freelist"), NoSync: true,
		}
		twin, err := bbolt.Open(twinPath, 0o600, &opts)
		testutil.Must(rt, err)
		defer twin.Close() //nolint:errcheck // closed before it is judged
		var db *bolt.DB
		write := func() error {
			for range rapid.IntRange(0, 3).Draw(rt, "transactions") {
				change := anyChange(rapid.Uint64().Draw(rt, "seed"))
				if got, want := db.Update(change), twin.Update(change); (got == nil) != (want == nil) {
					return fmt.Errorf("got %w, but the twin %w", got, want)
				}
			}
			return nil
		}
		// Writes before the comparison are checked by it, and those after only here.
		db = open(rt, path, opts, bolt.Before(func(step swap.Step) error {
			if step == swap.StepCopy || step == swap.StepCompare || step == swap.StepSync {
				return write()
			}
			return nil
		}))
		defer db.Close() //nolint:errcheck // closed before it is judged
		testutil.Must(rt, write())
		req := store.Request{Mode: store.Optimize, Verify: rapid.Bool().Draw(rt, "verify")}
		if rapid.Bool().Draw(rt, "migrate") {
			req.Mode, req.Layout.PageSize = store.Migrate, 2048
		}
		_, err = db.Compact(t.Context(), req)
		testutil.Must(rt, errors.Join(err, write(), db.Close(), twin.Close()))
		if bolttest.Content(rt, path) != bolttest.Content(rt, twinPath) || header(rt, path).txID < header(rt, twinPath).txID {
			rt.Fatalf("the store differs from its twin, or its transaction id went back")
		}
	})
}

func TestFourWritersAndALongReaderLoseNothing(t *testing.T) {
	t.Parallel()
	db, path := serve(t)
	reader, err := db.Begin(false)
	testutil.Must(t, err)
	before := content(t, db)

	write := []func(func(*bbolt.Tx) error) error{db.Update, db.Update, db.Batch, func(fn func(*bbolt.Tx) error) error {
		tx, err := db.Begin(true)
		if err != nil {
			return err
		}
		return errors.Join(fn(tx), tx.Commit())
	}}
	var stop atomic.Bool
	var writers sync.WaitGroup
	acknowledged := make([]int, len(write))
	keyOf := func(writer, n int) []byte { return fmt.Appendf(nil, "%d-%d", writer, n) }
	for w := range write {
		writers.Go(func() {
			for n := 0; !stop.Load(); n++ {
				if err := write[w](func(tx *bbolt.Tx) error {
					b := tx.Bucket([]byte("data"))
					_, err := b.NextSequence()
					return errors.Join(err, b.Put(keyOf(w, n), []byte("x")), b.Delete(keyOf(w, n-100)))
				}); err != nil {
					t.Error(err)
					return
				}
				acknowledged[w]++
				// What was acknowledged is there, whichever file is.
				if err := db.View(func(tx *bbolt.Tx) error {
					if tx.Bucket([]byte("data")).Get(keyOf(w, n)) == nil {
						return errors.New("a write is missing")
					}
					return nil
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for i := range 12 {
		result, err := db.Compact(t.Context(), rewrite(db))
		testutil.Must(t, err)
		if i == 0 && (result.Pinned == 0 || result.After < result.Pinned) || result.Written == 0 {
			t.Errorf("compaction %d gave %+v", i, result)
		}
	}
	stop.Store(true)
	writers.Wait()

	snapshot := filepath.Join(t.TempDir(), "snapshot.db")
	testutil.Must(t, reader.CopyFile(snapshot, 0o600))
	if bolttest.Content(t, snapshot) != before || db.Stats().OpenTxN != 1 {
		t.Errorf("the long reader's state changed, or %d transactions are open", db.Stats().OpenTxN)
	}
	if err := reader.DB().Update(bolttest.Fill(0, 1, 1, 1)); err == nil {
		t.Error("a write to the replaced file was acknowledged")
	}
	testutil.Must(t, errors.Join(reader.Rollback(), db.Close()))
	bolttest.Check(t, path)
	wantAlone(t, path)
	bolttest.View(t, path, func(tx *bbolt.Tx) {
		b, total := tx.Bucket([]byte("data")), 0
		for w, count := range acknowledged {
			total += count
			for n := range count {
				if (b.Get(keyOf(w, n)) != nil) != (n >= count-100) {
					t.Fatalf("write %d of writer %d's %d is wrong", n, w, count)
				}
			}
		}
		if b.Sequence() != uint64(total) {
			t.Errorf("the sequence is %d after %d writes", b.Sequence(), total)
		}
	})
}

func TestItStaysTheDatabaseThatWasOpened(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	testutil.Must(t, errors.Join(os.Mkdir("real", 0o700), os.Symlink("real/store.db", "link.db")))
	db := open(t, "link.db", bbolt.Options{PageSize: 16 << 10, FreelistType: bbolt.FreelistMapType, NoFreelistSync: true})
	db.MaxBatchSize, db.StrictMode = 7, true
	t.Chdir(t.TempDir())
	testutil.Must(t, errors.Join(db.Update(bolttest.Fill(0, 9000, 100, 0.5)), db.Batch(bolttest.Thin(0, 9000, 10))))
	path, stats := filepath.Join(dir, "real/store.db"), db.Stats()

	estimate, err := db.Estimate(t.Context(), store.Request{})
	testutil.Must(t, err)
	result, err := db.Compact(t.Context(), store.Request{})
	testutil.Must(t, err)
	if result.After != bolttest.Size(t, path) || result.Freed() != estimate.Freed || result.After != estimate.Live || result.Pause == 0 {
		t.Errorf("got %+v after the estimate %+v", result, estimate)
	}
	if now := db.Stats(); now.TxN != stats.TxN || now.OpenTxN != 0 || now.TxStats.GetWrite() != stats.TxStats.GetWrite() {
		t.Errorf("the statistics went from %+v to %+v", stats, now)
	}
	testutil.Must(t, db.Batch(func(tx *bbolt.Tx) error {
		if raw := tx.DB(); raw.Path() != "link.db" || db.Path() != "link.db" || raw.FreelistType != bbolt.FreelistMapType ||
			!raw.NoFreelistSync || !raw.NoSync || raw.NoGrowSync || !raw.StrictMode || raw.MaxBatchSize != 7 || tx.ID() != 4 {
			t.Errorf("transaction %d is on %#v", tx.ID(), raw)
		}
		return bolttest.Fill(0, 100, 100, 0.5)(tx)
	}))
	if size := bolttest.Size(t, path); size > 2*result.After {
		t.Errorf("one write took the file from %d to %d bytes", result.After, size)
	}
	if _, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: time.Nanosecond}); !errors.Is(err, bolterrors.ErrTimeout) {
		t.Errorf("the new file is not locked: %v", err)
	}
	testutil.Must(t, errors.Join(db.Sync(), db.Close(), db.Close()))
	if got := header(t, path); got.pageSize != 16<<10 || got.storesFreelist {
		t.Errorf("got %+v", got)
	}
	_, err = db.Compact(t.Context(), store.Request{})
	if !errors.Is(err, store.CodeClosed) || !errors.Is(db.View(nil), bolterrors.ErrDatabaseNotOpen) || db.Path() != "" {
		t.Errorf("after Close: %v", err)
	}
}

func TestAPinnedFileWithoutFreePagesDoesNotBalloon(t *testing.T) {
	t.Parallel()
	path := bloated(t)
	compact(t, path, store.Request{})
	var db *bolt.DB
	var grown int64
	db = open(t, path, small, during(swap.StepCopy, func() (err error) {
		for i := 0; i < 2000 && err == nil; i++ {
			err = db.Update(bolttest.Fill(i, i+1, 10, 0.5))
		}
		grown = bolttest.Size(t, path)
		return errors.Join(err, errors.New("enough"))
	}))
	_, err := db.Compact(t.Context(), rewrite(db))
	wantError(t, err, store.CodeInternal, "enough")
	testutil.Must(t, errors.Join(db.Update(bolttest.Fill(0, 1, 10, 0.5)), db.Close()))
	if grown > 64<<20 || !header(t, path).storesFreelist {
		t.Errorf("2000 commits took it to %d bytes, or the freelist is no longer stored", grown)
	}
}

func TestAWriterThatMustRemapIsNotDeadlocked(t *testing.T) {
	t.Parallel()
	var db *bolt.DB
	var writer sync.WaitGroup
	path := bloated(t)
	size := bolttest.Size(t, path)
	grow := sync.OnceFunc(func() {
		remapping := make(chan struct{})
		writer.Go(func() {
			if err := db.Update(func(tx *bbolt.Tx) error {
				defer close(remapping)
				return bolttest.Fill(5000, 5004, int(size), 1)(tx)
			}); err != nil {
				t.Error(err)
			}
		})
		<-remapping
	})
	db = open(t, path, small, bolt.Blocking(), during(swap.StepCopy, func() error { grow(); return nil }))
	db.Unblock()
	_, err := db.Compact(t.Context(), rewrite(db))
	writer.Wait()
	testutil.Must(t, errors.Join(err, db.Close()))
	bolttest.View(t, path, func(tx *bbolt.Tx) {
		if len(tx.Bucket([]byte("data")).Get(bolttest.Key(5003))) != int(size) || tx.DB().Info().PageSize != 8192 {
			t.Error("the write or the compaction is missing")
		}
	})
}

func TestALastStepThatDoesNotFitLetsWritersGo(t *testing.T) {
	t.Parallel()
	var db *bolt.DB
	// No round can end while it is holding a writer back.
	db, path := serve(t, bolt.WithPause(time.Millisecond), during(swap.StepCatchUp, func() error {
		return db.Update(bolttest.Fill(0, 1, 10, 1))
	}))
	var waiting string
	_, err := db.Compact(t.Context(), store.Request{OnProgress: func(p store.Progress) { waiting = p.Waiting }})
	wantError(t, err, store.CodeDeadline, "WithPause")
	if !strings.Contains(waiting, "slowed") {
		t.Errorf("it last waited for %q", waiting)
	}
	wantAlone(t, path)
}

func TestTheDefaultPauseGivesWayToALastStepThatDoesNotFit(t *testing.T) {
	t.Parallel()
	opts := small
	opts.NoSync = true
	db := testutil.Value(bolt.Open(bloated(t), 0o600, &opts, during(swap.StepCatchUp, func() error {
		time.Sleep(2 * bolt.DefaultPause)
		return nil
	})))(t)
	want := content(t, db)
	result := testutil.Value(db.Compact(t.Context(), store.Request{}))(t)
	if result.Freed() <= 0 || result.Pause < 2*bolt.DefaultPause || !strings.Contains(strings.Join(result.Notes, " "), "writers waited") {
		t.Errorf("got %+v, want space freed, and a note on the longer pause", result)
	}
	if content(t, db) != want {
		t.Error("the content has changed")
	}
	testutil.Must(t, db.Close())
}

func TestItFinishesUnderAWriterThatNeverRests(t *testing.T) {
	t.Parallel()
	db, _ := serve(t, bolt.WithPause(500*time.Millisecond))
	var stop atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; !stop.Load(); i = (i + 200) % 4000 {
			if err := db.Update(bolttest.Fill(i, i+200, 100+i%7, 0.5)); err != nil {
				t.Error(err)
			}
		}
	})
	_, err := db.Compact(t.Context(), rewrite(db))
	stop.Store(true)
	writer.Wait()
	testutil.Must(t, err)
}

func TestRateCancelBusyAndClose(t *testing.T) {
	for _, code := range []store.Code{store.CodeCancelled, store.CodeClosed} {
		db, path := serve(t)
		want := content(t, db)
		ctx, cancel := context.WithCancel(t.Context())
		var second error
		var closer sync.WaitGroup
		interrupt := sync.OnceFunc(func() {
			_, second = db.Compact(t.Context(), store.Request{})
			if code == store.CodeCancelled {
				cancel()
			} else {
				closer.Go(func() { _ = db.Close() })
			}
		})
		_, err := db.Compact(ctx, store.Request{Rate: 1, OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseCompact {
				interrupt()
			}
		}})
		cancel()
		closer.Wait()
		testutil.Must(t, db.Close())
		if store.CodeOf(err) != code || !errors.Is(second, store.CodeBusy) || bolttest.Content(t, path) != want {
			t.Errorf("got %v, and meanwhile %v", err, second)
		}
		wantAlone(t, path)
	}
}

func TestTooLittleDiskLeavesItServing(t *testing.T) {
	root := disktest.Small(t, 16<<20)
	path := filepath.Join(root, "db", "store.db")
	testutil.Must(t, os.Mkdir(filepath.Dir(path), 0o700))
	disktest.Copy(t, bloated(t), path)
	db := open(t, path, small)
	defer db.Close() //nolint:errcheck // the test is over
	disktest.Leave(t, root, 200<<10)
	_, err := db.Compact(t.Context(), store.Request{})
	wantError(t, err, store.CodeNoSpace, "free 205 kB")
	testutil.Must(t, db.Update(bolttest.Fill(0, 1, 10, 1)))
	wantAlone(t, path)
}

func TestReplaceAlsoDuringACompaction(t *testing.T) {
	other := filepath.Join(t.TempDir(), "other.db")
	bolttest.Update(t, other, bbolt.Options{PageSize: 8192}, bolttest.Fill(7000, 7500, 10, 1))
	snapshot, err := os.ReadFile(other)
	testutil.Must(t, err)
	for _, more := range [][]bolt.Option{nil, {bolt.Blocking()}} {
		db, path := serve(t, more...)
		before := content(t, db)
		for _, bad := range [][]byte{nil, snapshot[:len(snapshot)/2], []byte("not a store")} {
			if err := db.Replace(t.Context(), bytes.NewReader(bad)); err == nil || content(t, db) != before {
				t.Fatalf("a snapshot of %d bytes gave %v", len(bad), err)
			}
		}
		replaced := make(chan error, 1)
		replace := sync.OnceFunc(func() { go func() { replaced <- db.Replace(t.Context(), bytes.NewReader(snapshot)) }() })
		_, err = db.Compact(t.Context(), store.Request{Rate: 1, OnProgress: func(store.Progress) { replace() }})
		testutil.Must(t, <-replaced)
		if store.CodeOf(err) != store.CodeCancelled || content(t, db) != bolttest.Content(t, other) {
			t.Errorf("the compaction gave %v, or the content is not the snapshot's", err)
		}
		testutil.Must(t, db.Update(bolttest.Thin(7000, 7500, 2)))
		wantAlone(t, path)
	}
}

func TestTheBlockingSwapKeepsWritesToo(t *testing.T) {
	db, path := serve(t, bolt.Blocking())
	twin := bloated(t)
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := range 300 {
			if err := db.Update(bolttest.Fill(i, i+1, 10, 1)); err != nil {
				t.Error(err)
			}
		}
	})
	result, err := db.Compact(t.Context(), store.Request{})
	writer.Wait()
	testutil.Must(t, errors.Join(err, db.Close()))
	bolttest.Update(t, twin, small, bolttest.Fill(0, 300, 10, 1))
	if result.Freed() <= 0 || len(result.Notes) != 1 || bolttest.Content(t, path) != bolttest.Content(t, twin) {
		t.Errorf("got %+v, or a write is missing", result)
	}
}
