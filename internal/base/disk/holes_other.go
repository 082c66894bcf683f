//go:build !linux && !darwin && !freebsd

package disk

import "os"

// EachHole visits nothing, because this system cannot report holes.
func EachHole(*os.File, func(from, to int64)) error { return nil }
