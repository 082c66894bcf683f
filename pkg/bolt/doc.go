// Package bolt gives back the disk space of bbolt files.
//
// A bbolt file never shrinks. Deleting keys frees pages for later writes, but the file
// keeps its length. This package writes a dense copy beside the file, compares the two
// through the bbolt library, and renames the copy into place. However that ends, the
// file's name leads to all of its content, and no key, value or sequence has changed.
//
// # A file that is in use
//
// Call [Open] in place of bbolt.Open. It returns a [DB] with the methods of bbolt.DB,
// whose transactions are bbolt's own, and the file stays one that any bbolt opens.
//
//	db, err := bolt.Open("app.db", 0o600, nil)
//	err = db.Update(func(tx *bbolt.Tx) error { ... })
//	result, err := db.Compact(ctx, store.Request{})
//
// [DB.Compact] runs beside the program's reads and writes. Readers never wait. Writers
// wait for a few milliseconds at the end, and [WithPause] sets the limit of that. Package
// auto calls Compact on a schedule or when there is enough garbage.
//
// # A file that nobody has open
//
// [Closed] names such a file. It is opened and locked only for the length of a call.
//
//	file := bolt.Closed("app.db")
//	estimate, err := file.Estimate(ctx, store.Request{})
//	result, err := file.Compact(ctx, store.Request{Verify: true})
//
// # A full disk
//
// When the copy does not fit, or the file cannot be renamed over, a closed file is shrunk in
// place. That needs no free byte, and is as safe against a crash as bbolt's own commits.
// [ClosedStore.InPlace] asks for it. An open file is shrunk so only under
// [WithShrinkInPlace], because all transactions have to wait meanwhile.
//
// # Caveats
//
// A compaction replaces the underlying *bbolt.DB, so do not keep the value of Tx.DB beyond
// its transaction. Do not call Compact inside a write transaction.
//
// Test the kind of an error with errors.Is and a store.Code, such as store.CodeLocked for a
// file that another process has open.
//
// The package links neither NATS nor Pebble.
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package bolt
