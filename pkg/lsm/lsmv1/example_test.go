package lsmv1_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/cockroachdb/pebble"

	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

// check ends an example that has failed.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// openExample opens a database in a new directory. It writes 10,000 keys, and then deletes
// nine in ten of them.
func openExample(opts *pebble.Options) (db *pebble.DB, dir string) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	db, err = pebble.Open(dir, opts)
	check(err)
	for i := range 10_000 {
		check(db.Set(fmt.Appendf(nil, "order%05d", i), fmt.Appendf(nil, "%d items", i*i), pebble.NoSync))
	}
	check(db.Flush())
	check(db.DeleteRange([]byte("order00000"), []byte("order09000"), pebble.Sync))
	check(db.Flush())
	return db, dir
}

// exampleOptions turns Pebble's own compactions off, so that the garbage stays.
func exampleOptions() *pebble.Options {
	return &pebble.Options{DisableAutomaticCompactions: true, Logger: silentLogger{pebble.DefaultLogger}}
}

type silentLogger struct{ pebble.Logger }

func (silentLogger) Infof(string, ...any) {}

func ExampleAttach() {
	opts := lsmv1.Prepare(exampleOptions())
	db, dir := openExample(opts)
	defer func() { check(errors.Join(db.Close(), os.RemoveAll(dir))) }()

	shard, err := lsmv1.Attach(db, opts)
	check(err)
	defer func() { check(shard.Close()) }()

	// The job writes at most 50 MiB a second, while the database goes on serving.
	req := store.Request{Mode: store.Reclaim, Rate: 50 << 20}
	result, err := shard.Compact(context.Background(), req)
	check(err)
	fmt.Println("rewritten:", result.Written > 0)

	result, err = shard.Compact(context.Background(), req)
	check(err)
	fmt.Println("second run:", result.Skipped)
	// Output:
	// rewritten: true
	// second run: no garbage to reclaim
}

func ExampleClosed() {
	db, dir := openExample(exampleOptions())
	defer func() { check(os.RemoveAll(dir)) }()

	err := lsmv1.Closed(dir).Check(context.Background())
	fmt.Println("locked while open:", errors.Is(err, store.CodeLocked))
	check(db.Close())

	// Verify compares a digest of all keys and values before and after.
	result, err := lsmv1.Closed(dir).Compact(context.Background(), store.Request{Verify: true})
	check(err)
	fmt.Println("less than half is left:", result.After < result.Before/2)
	// Output:
	// locked while open: true
	// less than half is left: true
}

func ExampleClosedStore_Estimate() {
	db, dir := openExample(exampleOptions())
	defer func() { check(os.RemoveAll(dir)) }()
	check(db.Close())

	estimate, err := lsmv1.Closed(dir).Estimate(context.Background(), store.Request{Mode: store.Reclaim})
	check(err)
	fmt.Println("would free more than half:", estimate.Freed > estimate.Before/2)
	// Output: would free more than half: true
}

func ExampleClosedStore_Compact_migrate() {
	db, dir := openExample(exampleOptions())
	defer func() { check(os.RemoveAll(dir)) }()
	check(db.Close())

	closed := lsmv1.Closed(dir)
	req := store.Request{Mode: store.Migrate, Layout: store.Layout{Compression: store.NoCompression}}
	_, err := closed.Compact(context.Background(), req)
	check(err)
	info, err := closed.Inspect(context.Background(), false)
	check(err)
	fmt.Println("compression:", info.Layout.Compression)
	// Output: compression: none
}
