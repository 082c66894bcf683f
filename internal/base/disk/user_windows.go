package disk

import "io/fs"

// CheckWritableDir returns nil. On Windows, only the first write shows whether a directory
// is writable.
func CheckWritableDir(string) error { return nil }

// IsOwn is true, because Windows has no numeric users.
func IsOwn(fs.FileInfo) bool { return true }

// CanGive is true, because new files inherit their directory's access list.
func CanGive(Owner, fs.FileInfo) bool { return true }

// CanGiveGroup is true, because new files inherit their directory's access list.
func CanGiveGroup(int, fs.FileInfo) bool { return true }
