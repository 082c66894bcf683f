package merge

import (
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/combine"
	"github.com/tamp/tamp/pkg/row"
)

// Combined is what the rows in the buffers make of a key, under the engines that combine fields.
type Combined struct {
	// Result is the key's whole record. It is a delete if the key has none.
	Result *Record
	// Changed is set if the result has to be stored.
	Changed bool
	// Applied are the rows that count. LeftOut counts the others, and Reason is the error of the last.
	Applied []Record
	LeftOut int64
	Reason  error
}

// Combine applies buffered rows, of which there is at least one, to the key's stored record. That
// may be nil. The rows are in the order in which they were written.
func (m *Merger) Combine(stored *Record, rows []Record) Combined {
	if m.combiner == nil {
		m.combiner = combine.New(m.options, m.options.MaxCombinedSize)
	}
	m.combiner.Reset()
	if stored != nil {
		m.combiner.Load(stored.Row)
	}
	before := m.combiner.Kind()
	last := rows[len(rows)-1]
	out := Combined{Result: &m.combined, Applied: rows[:0]}
	for i := range rows {
		if err := m.combiner.Apply(rows[i].Row); err != nil {
			out.LeftOut++
			out.Reason = err
		} else if out.LeftOut == 0 {
			out.Applied = rows[:i+1]
		} else {
			out.Applied = append(out.Applied, rows[i])
		}
	}
	kind := m.combiner.Kind()
	out.Changed = len(out.Applied) > 0 && (kind != row.Delete || before != row.Delete)
	if kind == row.Insert && before == row.Insert {
		kind = row.UpdateAfter
	}
	m.combined = Record{Row: row.Row{Kind: kind, Key: last.Key, Value: m.combiner.AppendStored(m.combined.Value[:0])}, Sequence: last.Sequence}
	return out
}

// mergeCombined is Merge for the engines that combine fields. The records are in the order of their
// writes. A stored record is whole, so only the newest counts.
func (m *Merger) mergeCombined(records []Record) *Record {
	first := len(records)
	for first > 0 && records[first-1].Buffered {
		first--
	}
	switch first {
	case len(records):
		return &records[first-1]
	case 0:
		return m.Combine(nil, records).Result
	}
	return m.Combine(&records[first-1], records[first:]).Result
}

// Visible returns the value that a read gives for a record.
func (m *Merger) Visible(r *Record) []byte {
	if m.options.Combines() {
		return combine.Visible(r.Value)
	}
	return r.Value
}

// IsDelete reports whether a record only says that its key is absent, so that it can be dropped
// together with all older ones.
func (m *Merger) IsDelete(r *Record) bool {
	return r.Kind.Retracts() && (r.Kind != combine.Hidden || !m.options.Combines())
}
