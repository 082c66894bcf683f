package bolt_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

// drainedQueue makes a file that once held a thousand jobs, and now holds the last one.
func drainedQueue() (path string, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	path = filepath.Join(dir, "queue.db")
	db, err := bbolt.Open(path, 0o600, nil)
	check(err)
	check(db.Update(func(tx *bbolt.Tx) error {
		jobs, err := tx.CreateBucket([]byte("jobs"))
		for i := 0; i < 1000 && err == nil; i++ {
			err = jobs.Put(fmt.Appendf(nil, "%04d", i), make([]byte, 1000))
		}
		return err
	}))
	check(db.Update(func(tx *bbolt.Tx) (err error) {
		for i := 0; i < 999 && err == nil; i++ {
			err = tx.Bucket([]byte("jobs")).Delete(fmt.Appendf(nil, "%04d", i))
		}
		return err
	}))
	check(db.Close())
	return path, func() { check(os.RemoveAll(dir)) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func printJobs(tx *bbolt.Tx) error {
	return tx.Bucket([]byte("jobs")).ForEach(func(key, _ []byte) error {
		fmt.Println("job", string(key))
		return nil
	})
}

// Open stands in for bbolt.Open, and the database can then be compacted while it serves.
func Example() {
	path, remove := drainedQueue()
	defer remove()

	db, err := bolt.Open(path, 0o600, nil)
	check(err)
	result, err := db.Compact(context.Background(), store.Request{})
	check(err)
	fmt.Println("freed over nine tenths:", result.After < result.Before/10)

	check(db.View(printJobs))
	check(db.Close())
	// Output:
	// freed over nine tenths: true
	// job 0999
}

// A reader that began before a compaction finishes on the old file, whose space is
// freed when the reader ends.
func ExampleDB_Compact_withAReader() {
	path, remove := drainedQueue()
	defer remove()
	db, err := bolt.Open(path, 0o600, nil, bolt.WithPause(time.Second))
	check(err)
	reader, err := db.Begin(false)
	check(err)

	result, err := db.Compact(context.Background(), store.Request{})
	check(err)
	fmt.Println("the old file is pinned:", result.Pinned == result.Before)

	check(printJobs(reader))
	check(reader.Rollback())
	check(db.Close())
	// Output:
	// the old file is pinned: true
	// job 0999
}

// Replace swaps in a whole other file, as when a raft follower restores a snapshot.
func ExampleDB_Replace() {
	path, remove := drainedQueue()
	defer remove()
	snapshot, err := os.ReadFile(path)
	check(err)

	follower, err := bolt.Open(path+".follower", 0o600, nil)
	check(err)
	check(follower.Replace(context.Background(), bytes.NewReader(snapshot)))
	check(follower.View(printJobs))
	check(follower.Close())
	// Output: job 0999
}

// A second compaction finds nothing to do, and says so.
func ExampleClosed() {
	path, remove := drainedQueue()
	defer remove()

	file := bolt.Closed(path)
	first, err := file.Compact(context.Background(), store.Request{Verify: true})
	check(err)
	second, err := file.Compact(context.Background(), store.Request{Verify: true})
	check(err)
	fmt.Println("same content:", first.Digest == second.Digest)
	fmt.Println(second.Skipped)
	// Output:
	// same content: true
	// already dense: repacking would free 0 B
}

// An estimate changes nothing, and is exact for a closed file.
func ExampleClosedStore_Estimate() {
	path, remove := drainedQueue()
	defer remove()

	file := bolt.Closed(path)
	estimate, err := file.Estimate(context.Background(), store.Request{})
	check(err)
	result, err := file.Compact(context.Background(), store.Request{})
	check(err)
	fmt.Println("freed what was estimated:", result.Freed() == estimate.Freed)
	// Output: freed what was estimated: true
}

// The kind of a refusal is a store.Code.
func ExampleClosedStore_Check() {
	path, remove := drainedQueue()
	defer remove()
	owner, err := bbolt.Open(path, 0o600, nil)
	check(err)

	err = bolt.Closed(path).Check(context.Background())
	fmt.Println("locked:", errors.Is(err, store.CodeLocked))
	check(owner.Close())
	// Output: locked: true
}

func ExampleClosedStore_Inspect() {
	path, remove := drainedQueue()
	defer remove()

	info, err := bolt.Closed(path).Inspect(context.Background(), true)
	check(err)
	fmt.Println(info.Engine, "format", info.Format)
	fmt.Println("mostly garbage:", info.Reclaimable > info.Size/2)
	// Output:
	// bbolt format 2
	// mostly garbage: true
}
