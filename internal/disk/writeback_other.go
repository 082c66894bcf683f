//go:build !linux

package disk

import "os"

// StartWriteback does nothing here: the final sync writes it all.
func StartWriteback(*os.File, int64, int64) {}
