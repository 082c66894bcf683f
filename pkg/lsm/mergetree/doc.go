// Package mergetree is a primary-key table that is cheap to write to, and whose compaction
// can turn a stream of upserts into an exact changelog. Its strategies, options and
// defaults are those of Apache Paimon. It needs no NATS.
//
// # Writing and reading
//
// [Open] opens the tree in a directory, or creates one. Rows go in through its [Writer]:
//
//	tree, err := mergetree.Open("prices", mergetree.Config{})
//	err = tree.Writer().Write(ctx, row.Row{Key: []byte("tea"), Value: []byte("3")})
//	snapshot, err := tree.Writer().Commit(ctx, 1)
//
// [Tree.Get] and [Tree.Scan] see a row as soon as it is written, and [Tree.View] gives
// several reads the same state. A row is durable only once it is committed. The tree has
// no write-ahead log, so a crash or [Tree.Close] drops all later writes. If the rows come
// from a log of your own, use [Writer.WriteAt], and resume after [Snapshot.Position].
//
// # Following changes
//
// The option changelog-producer makes the tree keep a changelog. [Tree.Committed] returns
// the last [Commit], whose [Commit.Changelog] yields the changes from a position on. A new
// reader starts with [Commit.Base]. The changelog grows until [Writer.TrimChangelog] is
// called.
//
// # Compaction
//
// Writes gather in memory and are flushed to sorted files, which the tree merges in the
// background. A Tree is also a store.Store, so [Tree.Compact] reclaims space, optimizes
// for reads or migrates to another layout on request, while reads and writes go on.
//
// # Backups
//
// A Commit keeps its files on disk until it is closed. Copy each of [Snapshot.Files] with
// [Commit.Open], and save the bytes of [Snapshot.MarshalBinary]. [Restore] opens the copy.
//
// # Programs that use Pebble v1 with cgo
//
// Importing any tamp package raises the version of DataDog/zstd, which breaks zstd in a cgo
// build of Pebble v1. The fix is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package mergetree
