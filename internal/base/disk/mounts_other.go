//go:build !linux

package disk

import "os"

// MountedAt finds nothing, because this system mounts no single files.
func MountedAt(*os.File) (mountPoint string, found bool) { return "", false }
