//go:build unix && !linux

package offline

import "golang.org/x/sys/unix"

const setLock = unix.F_SETLK
