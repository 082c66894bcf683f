//go:build !linux

package disk

import "os"

// Allocate trusts that the disk has space for a range of a file.
func Allocate(*os.File, int64, int64) bool { return true }
