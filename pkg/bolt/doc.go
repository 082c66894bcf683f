// Package bolt gives back the disk space of bbolt files.
//
// [Open] stands in for bbolt.Open, and gives a [DB] that can be compacted while it
// serves: readers never wait, and writers for milliseconds. [Closed] compacts a
// file that no process has open.
//
// Both write a dense copy beside the file, compare the two through the bbolt
// library, and rename the copy into place. However that ends, the file's name
// leads to all of its content. They need free space for the live data, and change
// no key, value or sequence.
//
// The package links neither NATS nor Pebble.
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/pebble.md, under "zstd with Pebble v1 and cgo".
package bolt
