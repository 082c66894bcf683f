// Package bolt gives back the disk space of bbolt files.
//
// [Closed] compacts a file that no process has open: it writes a dense copy
// beside it, compares the two through the bbolt library, and renames the copy
// into place. However that ends, the file's name leads to all of its content.
// It needs free space for the live data, and changes no key, value or sequence.
//
// The package links neither NATS nor Pebble.
package bolt
