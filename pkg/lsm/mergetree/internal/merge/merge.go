// Package merge turns the records of one key into its value and its changelog
// rows. It does no I/O, and allocates nothing for each key.
package merge

import (
	"cmp"
	"slices"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/row"
)

// Record is a stored row.
type Record struct {
	row.Row
	// Sequence numbers the tree's writes.
	Sequence uint64
	// Level is where the record was read; 0 for the buffer.
	Level int
}

// rule decides which of a key's records is its value. The option merge-engine chooses it.
type rule interface {
	// Merge gives the result of one key's records, which are in merge order.
	Merge(records []Record) *Record
}

// deduplicate keeps the last record.
type deduplicate struct{}

func (deduplicate) Merge(records []Record) *Record { return &records[len(records)-1] }

// firstRow keeps the first record.
type firstRow struct{}

func (firstRow) Merge(records []Record) *Record { return &records[0] }

// Merger holds one table's rules, and scratch space. Each of its methods takes the
// records of one key, and may reorder and overwrite them. Results are valid until
// the next call.
type Merger struct {
	options *tableopts.Options
	rule    rule

	records   []Record
	changelog [2]Record
}

// New makes a Merger, for one goroutine.
func New(o *tableopts.Options) Merger {
	if o.Engine == tableopts.FirstRow {
		return Merger{options: o, rule: firstRow{}}
	}
	return Merger{options: o, rule: deduplicate{}}
}

// Merge leaves the records in merge order, and gives their result.
func (m *Merger) Merge(records []Record) *Record {
	if len(records) == 1 {
		return &records[0]
	}
	m.sort(records)
	return m.rule.Merge(records)
}

// sort puts records in merge order. Of two that compare equal, a retraction comes first.
func (m *Merger) sort(records []Record) {
	slices.SortFunc(records, func(a, b Record) int {
		if order := m.compare(&a, &b); order != 0 || a.Kind.Retracts() == b.Kind.Retracts() {
			return order
		}
		if a.Kind.Retracts() {
			return -1
		}
		return 1
	})
}

// compare orders by the sequence fields and then the sequence number. Null comes
// first in either direction.
func (m *Merger) compare(a, b *Record) int {
	for _, name := range m.options.SequenceFields {
		x := document.Field(a.Value, name)
		y := document.Field(b.Value, name)
		if m.options.Descending && !x.IsNull() && !y.IsNull() {
			x, y = y, x
		}
		if order := document.Compare(x, y); order != 0 {
			return order
		}
	}
	return cmp.Compare(a.Sequence, b.Sequence)
}
