package merge

import (
	"fmt"
	"slices"
)

// A batch of a read-ahead ends when it reaches either of these limits.
const aheadRecords, aheadBytes = 4096, 256 << 10

// aheadBatch holds the records of consecutive keys. Ends has the end of each key's records.
type aheadBatch struct {
	records []Record
	ends    []int
	// bytes holds copies of the keys and values. The reader then finds them one after the other in memory.
	bytes []byte
	err   error
}

// readAhead is the Cursor that ReadAhead returns.
type readAhead struct {
	source       Cursor
	filled, free chan *aheadBatch
	stop         chan struct{}
	current      *aheadBatch
	next         int
}

// ReadAhead returns a cursor that reads source on another goroutine, and owns it.
func ReadAhead(source Cursor) Cursor {
	const batches = 3
	r := &readAhead{source: source, filled: make(chan *aheadBatch, batches), free: make(chan *aheadBatch, batches), stop: make(chan struct{}), current: new(aheadBatch)}
	for range batches - 1 {
		r.free <- new(aheadBatch)
	}
	go r.run()
	return r
}

func (r *readAhead) run() {
	defer close(r.filled)
	for more := true; more; {
		select {
		case b := <-r.free:
			more = b.fill(r.source)
			r.filled <- b
		case <-r.stop:
			return
		}
	}
}

// fill replaces the batch's content with the next keys, and reports whether more may follow.
func (b *aheadBatch) fill(source Cursor) (more bool) {
	defer func() {
		if p := recover(); p != nil { // No caller can recover on this goroutine, so a panic would end the process.
			b.err = fmt.Errorf("reading ahead panicked: %v", p)
		}
	}()
	*b = aheadBatch{records: b.records[:0], ends: b.ends[:0], bytes: b.bytes[:0]}
	for len(b.records) < aheadRecords && len(b.bytes) < aheadBytes {
		records, err := source.Next()
		if b.err = err; err != nil || len(records) == 0 {
			return false
		}
		key := b.keep(records[0].Key)
		for _, record := range records {
			record.Key = key
			record.Value = b.keep(record.Value)
			b.records = append(b.records, record)
		}
		b.ends = append(b.ends, len(b.records))
	}
	return true
}

// keep copies data. Earlier copies stay valid when bytes grows, in its old array.
func (b *aheadBatch) keep(data []byte) []byte {
	b.bytes = append(b.bytes, data...)
	return slices.Clip(b.bytes[len(b.bytes)-len(data):])
}

func (r *readAhead) Next() ([]Record, error) {
	for r.next == len(r.current.ends) {
		if r.current.err != nil {
			return nil, r.current.err
		}
		b, more := <-r.filled
		if !more {
			return nil, nil
		}
		r.free <- r.current
		r.current = b
		r.next = 0
	}
	start := 0
	if r.next > 0 {
		start = r.current.ends[r.next-1]
	}
	r.next++
	return r.current.records[start:r.current.ends[r.next-1]], nil
}

func (r *readAhead) Close() error {
	close(r.stop)
	for range r.filled { // This waits for the goroutine to end.
	}
	return r.source.Close()
}
