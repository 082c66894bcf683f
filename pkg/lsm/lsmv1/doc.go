// Package lsmv1 gives back the disk space of dead data in Pebble stores, using Pebble v1.
// It is for formats 1 to 12, which v2 cannot open, and also opens 13 to 16. It links no
// Pebble v2, and is otherwise used like package lsm.
//
// # A database that is serving
//
// Pass your options through [Prepare], open the database, and [Attach] it:
//
//	opts := lsmv1.Prepare(&pebble.Options{})
//	db, err := pebble.Open(dir, opts)
//	shard, err := lsmv1.Attach(db, opts)
//	result, err := shard.Compact(ctx, store.Request{Mode: store.Reclaim})
//
// Close the shard before the database. [Shard.Compact] says what old formats cannot do
// while they serve.
//
// # A store that nobody has open
//
// [Closed] needs only the directory, and leaves the store in the format that it has:
//
//	result, err := lsmv1.Closed(dir).Compact(ctx, store.Request{Verify: true})
//
// # Builds with cgo
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package lsmv1
