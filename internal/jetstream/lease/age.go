package lease

import (
	"cmp"
	"time"
)

// Age measures how long a lease has gone without renewal. The server's expiry is not enough: after
// a crash, NATS can bring back expired keys, and then never expires them.
type Age struct {
	incarnation string
	revision    uint64
	since       time.Time
}

// Lapsed records a read that has just returned, and reports whether the same revision has been seen
// for longer than its TTL. The holder has then given up, unless the read was stale, so act on the
// answer only with a write that is checked against revision.
func (a *Age) Lapsed(holder Holder, revision uint64) bool {
	if a.revision != revision || a.incarnation != holder.Incarnation {
		*a = Age{incarnation: holder.Incarnation, revision: revision, since: time.Now()}
	}
	return time.Since(a.since) > cmp.Or(holder.TTL, DefaultTTL)
}
