package bolt_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

// openAsOwner keeps the file open for writing until the test ends.
func openAsOwner(t *testing.T, path string) *bbolt.DB {
	t.Helper()
	db := testutil.Value(bbolt.Open(path, 0, &bbolt.Options{NoSync: true, Timeout: time.Nanosecond}))(t)
	t.Cleanup(func() { testutil.Must(t, db.Close()) })
	return db
}

func TestAFileInUseHasTheFiguresOfTheClosedOne(t *testing.T) {
	t.Parallel()
	for _, shape := range bolttest.Shapes {
		path := filepath.Join(t.TempDir(), string(shape))
		shape.Make(t, path, small, 2<<20, 1)
		closed := bolt.Closed(path)
		wantInfo := testutil.Value(closed.Inspect(t.Context(), true))(t)
		wantInfo.Exact = false
		wantInfo.InUse = true
		want := testutil.Value(closed.Estimate(t.Context(), store.Request{}))(t)
		openAsOwner(t, path)
		unchanged(t, path)
		info := testutil.Value(closed.Monitor().Inspect(t.Context()))(t)
		info.Notes = nil // One may name the hole at the file's end.
		if !reflect.DeepEqual(info, wantInfo) {
			t.Errorf("%s: got %+v, want %+v", shape, info, wantInfo)
		}
		got := testutil.Value(closed.Monitor().Estimate(t.Context(), store.Request{}))(t)
		if !got.InUse || got.Freed != want.Freed || got.Written != want.Written || got.Refusal != "" {
			t.Errorf("%s: got %+v, want %+v in use", shape, got, want)
		}
	}
}

// The owner here rewrites values at their length, so every state has the same live size. A walk
// that took in a reused page would not find exactly that size.
func TestAWalkBesideCommitsSeesEachKeyOnce(t *testing.T) {
	t.Parallel()
	for _, shape := range []bolttest.Shape{bolttest.Random, bolttest.Nested} {
		path := filepath.Join(t.TempDir(), string(shape))
		shape.Make(t, path, small, 4<<20, 1)
		want := testutil.Value(bolt.Closed(path).Estimate(t.Context(), store.Request{}))(t).Live
		db := openAsOwner(t, path)
		ctx, stop := context.WithCancel(t.Context())
		failure := make(chan error)
		go func() {
			random := rand.New(rand.NewPCG(1, 2))
			var err error
			for ctx.Err() == nil && err == nil {
				err = db.Update(func(tx *bbolt.Tx) error { return rewriteSome(tx.Cursor().Bucket(), random) })
			}
			failure <- err
		}()
		commits := func() (id int) {
			testutil.Must(t, db.View(func(tx *bbolt.Tx) error { id = tx.ID(); return nil }))
			return id
		}
		for overlapping := 0; overlapping < 5; {
			before := commits()
			got, err := bolt.Closed(path).Monitor().Estimate(t.Context(), store.Request{})
			if err != nil || got.Live != want {
				t.Errorf("%s: got a live size of %d and %v, want %d", shape, got.Live, err, want)
				break
			}
			if commits() > before+3 {
				overlapping++
			}
		}
		stop()
		testutil.Must(t, <-failure)
	}
}

// rewriteSome writes a few values again, in b and in the buckets under it.
func rewriteSome(b *bbolt.Bucket, random *rand.Rand) (err error) {
	for range 3 {
		key, value := b.Cursor().Seek(binary.BigEndian.AppendUint64([]byte("key-"), random.Uint64()))
		if key == nil {
			key, value = b.Cursor().Last()
		}
		if nested := b.Bucket(key); nested != nil {
			err = errors.Join(err, rewriteSome(nested, random))
		} else if key != nil {
			err = errors.Join(err, b.Put(slices.Clone(key), slices.Clone(value)))
		}
	}
	return err
}

// Here pages split and merge, and buckets come, go and become inline, under the walk.
func TestAWalkSurvivesATreeThatChangesItsShape(t *testing.T) {
	t.Parallel()
	path := bloated(t)
	db := openAsOwner(t, path)
	done := make(chan error, 1)
	go func() {
		random := rand.New(rand.NewPCG(1, 2))
		var err error
		for i := 0; i < 3000 && err == nil; i++ {
			err = db.Update(func(tx *bbolt.Tx) error { return changeABucket(tx, random) })
		}
		done <- err
	}()
	for len(done) == 0 {
		if _, err := bolt.Closed(path).Monitor().Top(t.Context(), 3); err != nil {
			t.Errorf("got %v, want figures", err)
			break
		}
	}
	testutil.Must(t, <-done)
}

// changeABucket deletes one of a few buckets, or puts or deletes a run of keys in it.
func changeABucket(tx *bbolt.Tx, random *rand.Rand) error {
	name := bolttest.Key(random.IntN(3))
	b, err := tx.CreateBucketIfNotExists(name)
	if err != nil || random.IntN(50) == 0 {
		return errors.Join(err, tx.DeleteBucket(name))
	}
	first := random.IntN(2000)
	puts := random.IntN(2) == 0
	for i := range random.IntN(200) {
		if puts {
			err = errors.Join(err, b.Put(bolttest.Key(first+i), make([]byte, 100)))
		} else {
			err = errors.Join(err, b.Delete(bolttest.Key(first+i)))
		}
	}
	return err
}

func TestAMonitorNeverReportsDamage(t *testing.T) {
	t.Parallel()
	path := bloated(t)
	var root int64
	bolttest.View(t, path, func(tx *bbolt.Tx) { root = int64(tx.Bucket([]byte("data")).Root()) })
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		bolttest.Patch(t, path, root*pageSize+8+random.Int64N(200), []byte{byte(random.Uint32())})
		if _, err := bolt.Closed(path).Monitor().Inspect(t.Context()); err != nil && store.CodeOf(err) != store.CodeBusy {
			t.Fatalf("got %v, want figures or the code busy", err)
		}
	}
}

// Such a walk would count whole ranges of keys as garbage, and could go round without end.
func TestAMonitorGivesNoFiguresForKeysOutOfOrder(t *testing.T) {
	t.Parallel()
	const (
		firstChild  = 24
		secondChild = 40
	)
	damages := map[string]func(file []byte, root int64) (offset int64, patch []byte){
		"a page under two keys": func(file []byte, root int64) (int64, []byte) {
			return root + secondChild, file[root+firstChild:][:8]
		},
		"a key that is too large": func(file []byte, root int64) (int64, []byte) {
			return root + int64(bytes.Index(file[root:], []byte("key-"))), []byte("z")
		},
	}
	for name, damage := range damages {
		path := bloated(t)
		var root int64
		bolttest.View(t, path, func(tx *bbolt.Tx) { root = int64(tx.Bucket([]byte("data")).Root()) })
		offset, patch := damage(testutil.Value(os.ReadFile(path))(t), root*pageSize)
		bolttest.Patch(t, path, offset, patch)
		if _, err := bolt.Closed(path).Monitor().Inspect(t.Context()); store.CodeOf(err) != store.CodeBusy {
			t.Errorf("%s: got %v, want the code busy", name, err)
		}
	}
}

func TestTopListsBucketsByPath(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "db")
	fill := func(n int, fill float64, names ...string) func(*bbolt.Tx) error {
		return func(tx *bbolt.Tx) (err error) {
			b := tx.Cursor().Bucket()
			for _, name := range names {
				b = testutil.Value(b.CreateBucketIfNotExists([]byte(name)))(t)
			}
			b.FillPercent = fill
			for i := range n {
				err = errors.Join(err, b.Put(bolttest.Key(i), make([]byte, 71)))
			}
			return err
		}
	}
	bolttest.Update(t, path, small, fill(9000, 0.45, "logs", "a/b"), fill(1000, 0.9, "logs", "\x1b[2J\\"), fill(3000, 0.9, "users"), fill(2, 1, "tiny"))
	top := testutil.Value(bolt.Closed(path).Monitor().Top(t.Context(), 10))(t)
	var got []string
	for _, part := range top {
		got = append(got, fmt.Sprintf("%s %.1f %.1f", part.Name, float64(part.Bytes)/1e6, float64(part.Garbage)/1e6))
	}
	want := []string{`logs 1.2 1.0`, `logs/a\x2fb 1.0 1.0`, `users 0.3 0.0`, `logs/\x1b[2J\\ 0.1 0.0`, `tiny 0.0 0.0`}
	if !slices.Equal(got, want) || top[4].Bytes != 216 {
		t.Errorf("got %q from %v, want %q and 216 bytes in the last", got, top, want)
	}
	if first := testutil.Value(bolt.Closed(path).Monitor().Top(t.Context(), 2))(t); !slices.Equal(first, top[:2]) {
		t.Errorf("the top two are %v, want %v", first, top[:2])
	}
}

func TestEtcdHistoryCountsReplacedAndDeletedRevisions(t *testing.T) {
	t.Parallel()
	path := bloated(t)
	if got := testutil.Value(bolt.Closed(path).Monitor().EtcdHistory(t.Context()))(t); got != (bolt.EtcdHistory{}) {
		t.Errorf("another program's file has the history %+v, want none", got)
	}
	bolttest.Update(t, path, small, func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte("meta"))
		b := testutil.Value(tx.CreateBucket([]byte("key")))(t)
		for i, change := range []string{"a", "b", "a", "c", "bt"} {
			revision := append(binary.BigEndian.AppendUint64(nil, uint64(i+2)), "_\x00\x00\x00\x00\x00\x00\x00\x00"+change[1:]...)
			err = errors.Join(err, b.Put(revision, append([]byte{0x0a, 1, change[0]}, make([]byte, 64)...)))
		}
		return err
	})
	want := bolt.EtcdHistory{Revision: 6, Bytes: 501, OldBytes: 301}
	if got := testutil.Value(bolt.Closed(path).Monitor().EtcdHistory(t.Context()))(t); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestPreflightFindsThatAnOpenFileWouldNotFit(t *testing.T) {
	t.Parallel()
	dir := disktest.Small(t, 8<<20)
	path := filepath.Join(dir, "db")
	source := bloated(t)
	disktest.Copy(t, source, path)
	disktest.Leave(t, dir, 64<<10)
	openAsOwner(t, source)
	openAsOwner(t, path)
	wantError(t, bolt.Closed(source).WithOutput(filepath.Join(dir, "out")).Preflight(t.Context(), store.Request{}), store.CodeNoSpace, "need")
	migration := store.Request{Mode: store.Migrate, Layout: store.Layout{PageSize: 16 << 10}}
	wantError(t, bolt.Closed(path).Preflight(t.Context(), migration), store.CodeNoSpace, "need")
	testutil.Must(t, bolt.Closed(path).Preflight(t.Context(), store.Request{}))
}

func TestTheHoleAtTheEndDoesNotCountTowardsTheMinimum(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "db")
	bolttest.Update(t, path, small, bolttest.Fill(0, 4000, 100, 0.75))
	testutil.Must(t, os.Truncate(path, 16<<20))
	openAsOwner(t, path)
	monitor := bolt.Closed(path).Monitor()
	if e := testutil.Value(monitor.Estimate(t.Context(), store.Request{MinGarbage: 0.5}))(t); e.Freed != 0 || e.Note == "" {
		t.Errorf("got %+v, want a file that is mostly a hole left alone, with a note", e)
	}
	if e := testutil.Value(monitor.Estimate(t.Context(), store.Request{MinGarbage: 0.1}))(t); e.Freed == 0 {
		t.Errorf("got %+v, want it compacted for its real garbage", e)
	}
}
