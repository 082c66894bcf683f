package disk

import "io/fs"

// CheckWritableDir foresees nothing on Windows: the first write is the test.
func CheckWritableDir(string) error { return nil }

// IsOwn is true, because Windows has no numeric users.
func IsOwn(fs.FileInfo) bool { return true }

// CanGive is true, because new files inherit their directory's access list.
func CanGive(Owner, fs.FileInfo) bool { return true }

// CanGiveGroup is true, for the same reason.
func CanGiveGroup(int, fs.FileInfo) bool { return true }
