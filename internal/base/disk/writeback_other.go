//go:build !linux

package disk

// StartWriteback does nothing here: the final sync writes it all.
func StartWriteback(uintptr, int64, int64) {}
