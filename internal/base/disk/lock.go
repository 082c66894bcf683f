package disk

// LockKind says whether a lock is shared or exclusive.
type LockKind int

// The kinds of lock. Any number of holders may share a lock, or one may have it alone.
const (
	Shared LockKind = iota
	Exclusive
)
