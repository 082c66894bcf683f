package table

import (
	"fmt"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
)

// batchSize is the keys and values that a Relay gathers before it hands them on, and
// batchRecords bounds a batch of tiny ones.
const (
	batchSize    = 256 << 10
	batchRecords = 2048
)

// Relay is a Writer that works on another core, one batch behind its caller. A changelog
// can be as long as the data, and would otherwise double the time of writing that.
type Relay struct {
	to              *Writer
	filling, behind batch
	// written is not nil while behind is being written, and will give the outcome.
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

// NewRelay owns to.
func NewRelay(to *Writer) *Relay { return &Relay{to: to} }

// Add is Writer.Add. An error may come from a later call instead.
func (r *Relay) Add(record *merge.Record) error {
	b, kept := &r.filling, *record
	kept.Key, kept.Value = b.keep(record.Key), b.keep(record.Value)
	if b.records = append(b.records, kept); len(b.bytes) < batchSize && len(b.records) < batchRecords {
		return nil
	}
	return r.handOn()
}

func (r *Relay) handOn() error {
	if r.wait() != nil || len(r.filling.records) == 0 {
		return r.err
	}
	r.behind, r.filling = r.filling, batch{r.behind.records[:0], r.behind.bytes[:0]}
	records, written := r.behind.records, make(chan error, 1)
	r.written = written
	go func() { written <- addAll(r.to, records) }()
	return nil
}

func addAll(w *Writer, records []merge.Record) (err error) {
	defer func() {
		if p := recover(); p != nil { // nobody else could, and it would end the owner's process
			err = fmt.Errorf("the table writer panicked: %v", p)
		}
	}()
	for i := 0; i < len(records) && err == nil; i++ {
		err = w.Add(&records[i])
	}
	return err
}

func (r *Relay) wait() error {
	if r.written != nil {
		r.err, r.written = <-r.written, nil
	}
	return r.err
}

// Finish is Writer.Finish.
func (r *Relay) Finish() ([]Written, error) {
	if r.handOn() != nil || r.wait() != nil {
		return nil, r.err
	}
	return r.to.Finish()
}

// Discard is Writer.Discard.
func (r *Relay) Discard() {
	_ = r.wait() // the files go either way
	r.to.Discard()
}
