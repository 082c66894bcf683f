package merge

import (
	"slices"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// Outcome is what a compaction makes of one key.
type Outcome struct {
	// Result is nil if nothing is left of the key.
	Result    *Record
	Changelog []Record
}

// Full merges a key into the top level. The changelog rows describe how that level
// changes.
func (m *Merger) Full(records []Record, top int) (Outcome, error) {
	out := Outcome{Result: m.Merge(records)}
	var before *Record
	for i := range records {
		if records[i].Level != top {
			continue
		}
		if before != nil {
			return Outcome{}, store.Errorf(store.CodeDamaged, "the top level holds key %.80q twice", before.Key)
		}
		before = &records[i]
	}
	if before == nil || len(records) > 1 {
		if before != nil && !m.IsDelete(before) && before.Kind.Retracts() {
			before = nil
		}
		out.Changelog = m.difference(before, out.Result)
	}
	if m.IsDelete(out.Result) {
		out.Result = nil
	}
	return out, nil
}

// Deeper is the levels below a compaction's output.
type Deeper interface {
	// Find gives the key's shallowest record, or nil.
	Find(key []byte) (*Record, error)
	// MarkFound puts the record last found in its file's deletion vector.
	MarkFound()
}

// Lookup merges level 0 with the key's value so far. That value is the shallowest
// record below level 0, because each one there has been through this function.
func (m *Merger) Lookup(records []Record, deeper Deeper) (Outcome, error) {
	o := m.options
	m.Sort(records)
	before := shallowest(records)
	if o.Engine == tableopts.FirstRow {
		return m.lookupFirst(records, before != nil, deeper)
	}
	m.records = m.records[:0]
	for i := range records {
		if records[i].Level == 0 || &records[i] == before {
			m.records = append(m.records, records[i])
		}
	}
	written := before == nil || len(m.records) > 1
	if before == nil {
		var err error
		if before, err = deeper.Find(records[0].Key); err != nil {
			return Outcome{}, err
		}
		if before != nil && o.DeletionVectors {
			deeper.MarkFound()
		}
		if onlyMarked := o.DeletionVectors && o.NewestWins() && o.Producer != tableopts.Lookup; before != nil && !onlyMarked {
			m.insert(before)
		}
	}
	out := Outcome{Result: m.rule.Merge(m.records)}
	if before != nil && before.Kind.Retracts() {
		before = nil
	}
	if written && o.Producer == tableopts.Lookup {
		out.Changelog = m.difference(before, out.Result)
	}
	return out, nil
}

// shallowest returns the record with the lowest level other than 0, or nil.
func shallowest(records []Record) (found *Record) {
	for i := range records {
		if r := &records[i]; r.Level > 0 && (found == nil || r.Level < found.Level) {
			found = r
		}
	}
	return found
}

// insert places a record after those that it ties with.
func (m *Merger) insert(hit *Record) {
	at := 0
	for at < len(m.records) && m.compare(hit, &m.records[at]) >= 0 {
		at++
	}
	m.records = slices.Insert(m.records, at, *hit)
}

// lookupFirst is Lookup for the merge rule first-row. known says that one of the records
// has been looked up before. A key that a deeper level has leaves no result.
func (m *Merger) lookupFirst(records []Record, known bool, deeper Deeper) (Outcome, error) {
	out := Outcome{Result: m.rule.Merge(records)}
	if known {
		return out, nil
	}
	if hit, err := deeper.Find(out.Result.Key); hit != nil || err != nil {
		return Outcome{}, err
	}
	if m.options.Producer == tableopts.Lookup {
		out.Changelog = m.difference(nil, out.Result)
	}
	return out, nil
}

// difference gives the rows that lead from before, which may be nil, to after.
func (m *Merger) difference(before, after *Record) []Record {
	rows := m.changelog[:0]
	emit := func(kind row.Kind, source *Record) {
		if m.InChangelog(kind) {
			rows = append(rows, *source)
			rows[len(rows)-1].Kind = kind
			rows[len(rows)-1].Value = m.Visible(source)
		}
	}
	switch removed := after.Kind.Retracts(); {
	case before == nil && removed:
	case before == nil:
		emit(row.Insert, after)
	case removed:
		emit(row.Delete, before)
	case !m.options.RowDeduplicate || !document.EqualBut(m.Visible(before), m.Visible(after), m.options.RowDeduplicateIgnores):
		emit(row.UpdateBefore, before)
		emit(row.UpdateAfter, after)
	}
	return rows
}

// InChangelog reports whether the options allow rows of this kind in the changelog.
func (m *Merger) InChangelog(kind row.Kind) bool {
	return (kind != row.Delete || !m.options.ChangelogNoDeletes) && (kind != row.UpdateBefore || !m.options.ChangelogNoUpdateBefore)
}
