package load

import (
	"context"
	"errors"
	"iter"

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// A chunk ends when it reaches either of these limits.
const chunkBytes, chunkRecords = 8 << 20, 1 << 16

// chunk is consecutive records, and their rows one after the other.
type chunk struct {
	records []record
	rows    []messages.Row
	size    int
}

func (c *chunk) add(r record, rows []messages.Row) {
	if r.err != nil {
		rows = nil
	}
	r.rowCount = len(rows)
	c.records = append(c.records, r)
	c.rows = append(c.rows, rows...)
	size := len(r.text)
	for _, each := range rows {
		size = max(size, len(each.Key)+len(each.Value))
	}
	c.size += size
}

// goodRows returns the rows of the good records before the first at which the load stops.
func (c *chunk) goodRows(stopsAt func(record) bool) []messages.Row {
	var good []messages.Row
	// The rows from start to end are good and have not been copied yet.
	start, end := 0, 0
	for _, r := range c.records {
		if stopsAt(r) {
			break
		}
		if r.err != nil {
			good = append(good, c.rows[start:end]...)
			start = end + r.rowCount
		}
		end += r.rowCount
	}
	if len(good) == 0 {
		return c.rows[start:end]
	}
	return append(good, c.rows[start:end]...)
}

// markRefused gives an error to each record that has a row which the table would refuse.
func (c *chunk) markRefused(table Table) {
	rest := c.rows
	for i, r := range c.records {
		if refusal, ok := errors.AsType[*client.RowError](table.Check(rest[:r.rowCount]...)); ok {
			c.records[i].err = refusal.Cause
		}
		rest = rest[r.rowCount:]
	}
}

// chunks yields records in chunks, and reads ahead while the caller works. Each chunk holds the
// records that have arrived since the last one, so a file gives large chunks and the rows of a slow
// pipe are not delayed. The sequence also ends when ctx is cancelled, but a read that is blocked is
// not interrupted.
func chunks(ctx context.Context, source records) iter.Seq[chunk] {
	return func(yield func(chunk) bool) {
		// partial holds the chunk that is being filled, unless the reader or the caller has taken
		// it. A full chunk goes through full, which makes the reader wait for the caller.
		partial := make(chan chunk, 1)
		full := make(chan chunk)
		done := make(chan struct{})
		go func() {
			defer close(done)
			fill(ctx, source, partial, full)
		}()
		for {
			var c chunk
			select {
			case <-ctx.Done():
				return
			case c = <-full:
			case c = <-partial:
			case <-done:
				if len(partial) == 0 {
					return
				}
				c = <-partial
			}
			if !yield(c) {
				return
			}
		}
	}
}

// fill adds each record to the chunk in partial, and sends that to full once it is at a limit.
func fill(ctx context.Context, source records, partial, full chan chunk) {
	for r, rows := range source {
		var c chunk
		select {
		case c = <-partial:
		default:
		}
		c.add(r, rows)
		to := partial
		if c.size >= chunkBytes || len(c.records) == chunkRecords {
			to = full
		}
		select {
		case to <- c:
		case <-ctx.Done():
		}
		if r.final || ctx.Err() != nil {
			return
		}
	}
}
