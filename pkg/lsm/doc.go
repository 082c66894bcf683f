// Package lsm gives back the disk space of dead data in Pebble stores. It uses Pebble v2,
// which opens formats 13 to 24. Package lsmv1 does the same for older formats.
//
// # A database that is serving
//
// Pass your options through [Prepare], open the database, and [Attach] it. The [Shard]
// compacts while reads and writes go on:
//
//	opts := lsm.Prepare(&pebble.Options{})
//	db, err := pebble.Open(dir, opts)
//	shard, err := lsm.Attach(db, opts)
//	result, err := shard.Compact(ctx, store.Request{Mode: store.Reclaim})
//
// Prepare is optional. Without it, a job keeps its rate by pausing between steps, and a
// cancel waits for the running steps. Close the shard before the database.
//
// # A store that nobody has open
//
// [Closed] needs only the directory. It takes Pebble's lock and reads the owner's options
// from the store. It refuses a store that depends on its owner's code, such as a custom
// comparer; use Attach for those.
//
//	result, err := lsm.Closed(dir).Compact(ctx, store.Request{Verify: true})
//
// Pebble can end its process on some kinds of damage. A program that must outlive
// any store makes these calls in a child process, as the tamp command does.
//
// # What is rewritten
//
// [store.Reclaim] rewrites the key ranges that hold enough garbage, [store.Optimize]
// merges everything into one sorted run, and [store.Migrate] rewrites the tables that
// have another layout. A job with nothing to do succeeds, and says why in
// [store.Result.Skipped]. Estimate predicts a job without writing.
//
// # Builds with cgo
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package lsm
