package table

import (
	"fmt"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
)

// batchSize is the keys and values that an AsyncWriter gathers before it hands them on, and
// batchRecords bounds a batch of tiny ones.
const (
	batchSize    = 256 << 10
	batchRecords = 2048
)

// AsyncWriter runs a Writer on another goroutine, one batch behind its caller. A changelog
// can be as long as the data, and would otherwise double the time that writing takes.
type AsyncWriter struct {
	to                *Writer
	filling, inFlight batch
	// written is not nil while inFlight is being written, and will give the outcome.
	written chan error
	err     error
}

// batch holds copies of records.
type batch struct {
	records []merge.Record
	bytes   []byte
}

// keep copies data. Earlier copies stay valid when bytes grows, in its old array.
func (b *batch) keep(data []byte) []byte {
	b.bytes = append(b.bytes, data...)
	return b.bytes[len(b.bytes)-len(data):]
}

// NewAsyncWriter wraps to, which the caller must not use afterwards.
func NewAsyncWriter(to *Writer) *AsyncWriter { return &AsyncWriter{to: to} }

// Add is Writer.Add. An error may come from a later call instead.
func (r *AsyncWriter) Add(record *merge.Record) error {
	b := &r.filling
	kept := *record
	kept.Key = b.keep(record.Key)
	kept.Value = b.keep(record.Value)
	b.records = append(b.records, kept)
	if len(b.bytes) < batchSize && len(b.records) < batchRecords {
		return nil
	}
	return r.submit()
}

// submit waits for the batch in flight, and then starts writing the one that was being
// filled.
func (r *AsyncWriter) submit() error {
	if r.wait() != nil || len(r.filling.records) == 0 {
		return r.err
	}
	r.inFlight, r.filling = r.filling, batch{r.inFlight.records[:0], r.inFlight.bytes[:0]}
	records := r.inFlight.records
	written := make(chan error, 1)
	r.written = written
	go func() { written <- addAll(r.to, records) }()
	return nil
}

// addAll adds the records to w, and turns a panic into an error.
func addAll(w *Writer, records []merge.Record) (err error) {
	defer func() {
		if p := recover(); p != nil { // No caller can recover on this goroutine, so a panic would end the process.
			err = fmt.Errorf("the table writer panicked: %v", p)
		}
	}()
	for i := 0; i < len(records) && err == nil; i++ {
		err = w.Add(&records[i])
	}
	return err
}

// wait waits for the batch in flight, if there is one, and returns the first error so far.
func (r *AsyncWriter) wait() error {
	if r.written != nil {
		r.err = <-r.written
		r.written = nil
	}
	return r.err
}

// Finish is Writer.Finish.
func (r *AsyncWriter) Finish() ([]Written, error) {
	if r.submit() != nil || r.wait() != nil {
		return nil, r.err
	}
	return r.to.Finish()
}

// Discard is Writer.Discard.
func (r *AsyncWriter) Discard() {
	_ = r.wait() // the files go either way
	r.to.Discard()
}
