//go:build !linux && !darwin && !freebsd

package disk

import "os"

// EachHole knows of no holes on this system.
func EachHole(*os.File, func(from, to int64)) error { return nil }
