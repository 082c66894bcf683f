//go:build !linux

package disk

// RootReserve knows of no space that only root may use on this system.
func RootReserve(string) int64 { return 0 }

// ReservedFromUser is 0, because no reserve for root is known on this system.
func ReservedFromUser(string) int64 { return 0 }
