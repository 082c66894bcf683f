package offline

import "golang.org/x/sys/unix"

// setLock takes a lock that belongs to the open file. It excludes Pebble's POSIX
// lock even within this process, and no other close drops it.
const setLock = unix.F_OFD_SETLK
