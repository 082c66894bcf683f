package tablehost

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// rowOverhead is about what a buffer needs for a row beyond its bytes.
const rowOverhead = 64

// budget holds the buffers of all buckets near a limit. No bucket ever waits for another,
// since that one's flush may itself be waiting for a long compaction.
type budget struct {
	limit int64
	// unchecked is what has been written since the buffers were last added up.
	unchecked atomic.Int64
	// share is what one buffer may hold while they are over the limit, and otherwise 0.
	share atomic.Int64
}

// chargeBudget counts size bytes of new rows, and flushes the term's buffer if that holds
// more than its share.
func (t *term) chargeBudget(size int64) error {
	b := &t.session.budget
	writer := t.tree.Writer()
	exceeds := func() bool { share := b.share.Load(); return share > 0 && writer.Buffered() > share }
	if b.unchecked.Add(size) >= b.limit/64 || exceeds() {
		b.check(t.session.terms())
	}
	if exceeds() {
		return writer.Flush(t.ctx)
	}
	return nil
}

// check asks the largest buffers to flush, early enough that the limit is seldom reached.
func (b *budget) check(terms []*term) {
	b.unchecked.Store(0)
	var total, share int64
	sizes := make(map[*term]int64, len(terms))
	for _, t := range terms {
		sizes[t] = t.tree.Writer().Buffered()
		total += sizes[t]
	}
	if total > b.limit {
		share = 1 + b.limit/4/int64(len(terms))
	}
	b.share.Store(share)
	excess := total - b.limit*3/4
	if excess > 0 {
		slices.SortFunc(terms, func(x, y *term) int { return cmp.Compare(sizes[y], sizes[x]) })
	}
	for ; excess > 0; terms = terms[1:] {
		terms[0].flushNow.Set()
		excess -= sizes[terms[0]]
	}
}

// flushOnRequest flushes the buffer whenever the budget asks for it, until the term ends.
func (t *term) flushOnRequest() error {
	for {
		select {
		case <-t.ctx.Done():
			return nil
		case <-t.flushNow:
		}
		if err := t.tree.Writer().Flush(t.ctx); err != nil {
			return err
		}
		select {
		case <-t.flushNow: // This request was for the buffer that has just been flushed.
		default:
		}
	}
}
