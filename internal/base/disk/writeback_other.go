//go:build !linux

package disk

// StartWriteback does nothing on this system, where the final sync writes the whole file.
func StartWriteback(uintptr, int64, int64) {}
