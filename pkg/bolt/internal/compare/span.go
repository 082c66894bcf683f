package compare

import (
	"context"
	"sync"
	"sync/atomic"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

const (
	// maxCores is about as many as one goroutine can cut spans for.
	maxCores = 8
	// spanSize is the content in a span. An entry adds entryWeight to it, and a
	// bucket, whose size is unknown, bucketWeight.
	spanSize     = 1 << 20
	entryWeight  = 16
	bucketWeight = 16 << 10
)

// span is a range of one bucket in both files. A nil border is the bucket's end.
type span struct {
	source, copied *bbolt.Bucket
	from, to       *border
}

func (s span) start(c *bbolt.Cursor) (key, value []byte) {
	if s.from == nil {
		return c.First()
	}
	return c.Seek(s.from.key)
}

// border is the first entry of a span. One span scans up to it and the next
// seeks it. Both must arrive at the same addresses in both files, or a wrong
// branch key could make them skip entries.
type border struct {
	key      []byte // in the copy
	inSource atomic.Uintptr
}

func (b *border) isAt(sourceKey, copiedKey []byte) bool {
	at := address(sourceKey)
	return address(copiedKey) == address(b.key) && (b.inSource.CompareAndSwap(0, at) || b.inSource.Load() == at)
}

// workers shares spans among goroutines.
type workers struct {
	spans chan span
	// open counts the spans that are queued or being compared. Whoever ends the
	// last one closes spans.
	open atomic.Int64
	fail context.CancelCauseFunc
}

func equalInSpans(ctx context.Context, cores int, source, copied *bbolt.Tx, onRead func(n int64)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	t := &workers{spans: make(chan span, 2*cores), fail: fail}
	t.open.Store(1)
	var goroutines sync.WaitGroup
	var unreported atomic.Int64
	for range cores - 1 {
		goroutines.Go(func() {
			c := comparison{ticker{ctx: ctx, onRead: func(n int64) { unreported.Add(n) }}, t}
			c.work()
			unreported.Add(c.pending)
		})
	}
	c := comparison{ticker{ctx: ctx, onRead: func(n int64) { onRead(n + unreported.Swap(0)) }}, t}
	t.run(func() error { return c.buckets(root(source), root(copied)) })
	c.work()
	goroutines.Wait()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return c.report()
}

// run does one open piece of work. The first failure stops all the others.
func (t *workers) run(work func() error) {
	if err := page.Guard(work); err != nil {
		t.fail(err)
	}
	if t.open.Add(-1) == 0 {
		close(t.spans)
	}
}

func (c *comparison) work() {
	for s := range c.workers.spans {
		c.workers.run(func() error { return c.entries(s) })
	}
}

// share cuts a bucket into spans, and compares those that the queue has no room
// for. Stepping through one file costs a small part of comparing two.
func (c *comparison) share(rest span) error {
	cursor, size := rest.copied.Cursor(), 0
	for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
		if size >= spanSize {
			cut := rest
			cut.to = &border{key: key}
			if err := c.offer(cut); err != nil {
				return err
			}
			rest.from, size = cut.to, 0
		}
		size += entryWeight + len(key) + min(len(value), spanSize)
		if value == nil {
			size += bucketWeight
		}
	}
	return c.entries(rest)
}

func (c *comparison) offer(s span) error {
	c.workers.open.Add(1)
	select {
	case c.workers.spans <- s:
		return c.ctx.Err()
	default:
		c.workers.open.Add(-1) // never to zero: the caller's own work is open
		return c.entries(s)
	}
}
