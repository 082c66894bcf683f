package compare

import (
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// ReadAhead undoes bbolt's advice that its map is read at random, which makes a
// scan of an uncached file some twenty times slower. It is for a DB that tamp
// opened itself, and a failure only costs time.
func ReadAhead(tx *bbolt.Tx) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), unix.MADV_NORMAL)
}
