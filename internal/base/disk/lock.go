package disk

// LockKind says whether a lock lets other holders in.
type LockKind int

// The kinds of lock. Any number of holders may share a lock, or one may have it alone.
const (
	Shared LockKind = iota
	Exclusive
)
