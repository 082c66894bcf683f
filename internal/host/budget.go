package host

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// budget holds the buffers of all buckets within a limit.
type budget struct {
	limit     int64
	unchecked atomic.Int64
	flushing  sync.Mutex
}

// spend counts new rows, and flushes the largest buffers while there are too many.
func (b *budget) spend(ctx context.Context, size int64, terms func() []*term) {
	if b.unchecked.Add(size) < b.limit/64 {
		return
	}
	b.flushing.Lock() // Others wait here, and add nothing meanwhile.
	defer b.flushing.Unlock()
	b.unchecked.Store(0)
	stuck := map[*term]bool{}
	for ctx.Err() == nil {
		var total, most int64
		var largest *term
		for _, t := range terms() {
			size := t.tree.Writer().Buffered()
			if total += size; size > most && !stuck[t] {
				largest, most = t, size
			}
		}
		if total <= b.limit || largest == nil {
			return
		}
		stuck[largest] = true
		largest.flushBriefly()
	}
}

// flushBriefly gives up on a tree that is waiting for a compaction, so that it does
// not hold up the other buckets. Its own write-buffer-size bounds it.
func (t *term) flushBriefly() {
	ctx, cancel := context.WithTimeout(t.ctx, 5*time.Second)
	defer cancel()
	if err := t.tree.Writer().Flush(ctx); err != nil && ctx.Err() == nil {
		t.end(err)
	}
}
