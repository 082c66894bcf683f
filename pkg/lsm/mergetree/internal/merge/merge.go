// Package merge turns the records of one key into its value and its changelog
// rows. It does no I/O, and allocates nothing for each key.
package merge

import (
	"cmp"
	"slices"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/combine"
	"github.com/tamp/tamp/pkg/row"
)

// Record is a stored row.
type Record struct {
	row.Row
	// Sequence numbers the tree's writes.
	Sequence uint64
	// Level is where the record was read; 0 for the buffer.
	Level int
	// Buffered is set for a row as it was written, which no flush has seen.
	Buffered bool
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
	// combiner is made at its first use, and combined holds its last result.
	combiner *combine.Record
	combined Record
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
	combines := m.options.Combines()
	if len(records) == 1 && (!combines || !records[0].Buffered) {
		return &records[0]
	}
	m.Sort(records)
	if combines {
		return m.mergeCombined(records)
	}
	return m.rule.Merge(records)
}

// Sort puts records in merge order. Of two that compare equal, a retraction comes first.
func (m *Merger) Sort(records []Record) {
	if m.options.Combines() {
		sortBySequence(records)
		return
	}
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

// sortBySequence is quick for the usual case, in which the records come from one buffer and are in order.
func sortBySequence(records []Record) {
	for i := 1; i < len(records); i++ {
		if records[i].Sequence < records[i-1].Sequence {
			slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Sequence, b.Sequence) })
			return
		}
	}
}

// compare orders by the sequence fields and then the sequence number. Null comes
// first in either direction. The engines that combine fields heed the sequence fields themselves.
func (m *Merger) compare(a, b *Record) int {
	for i := 0; i < len(m.options.SequenceFields) && !m.options.Combines(); i++ {
		name := m.options.SequenceFields[i]
		order := document.CompareFields(a.Value, b.Value, name)
		if order == 0 {
			continue
		}
		if m.options.Descending && !document.Field(a.Value, name).IsNull() && !document.Field(b.Value, name).IsNull() {
			return -order
		}
		return order
	}
	return cmp.Compare(a.Sequence, b.Sequence)
}
