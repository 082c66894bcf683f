package combine

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/row"
)

// A stored record is the document that a read returns. Under options that need more to go on, a trailer
// follows it, in the form that docs/reference/formats.md gives. The record's kind says whether the key is
// present.

// Hidden is the kind of a record whose key is absent, but which later rows build on. Unlike a delete, it
// is never dropped.
const Hidden = row.UpdateBefore

// hasTrailer reports whether the records of a table have a trailer.
func hasTrailer(o *tableopts.Options) bool {
	rules := &o.Combining
	return o.Combines() && (o.SequenceFields != nil || rules.Uses(tableopts.FirstValue) || rules.Groups != nil && rules.Uses(tableopts.FirstNonNullValue))
}

// Visible returns the document of a stored record, which may be empty.
func Visible(stored []byte) []byte {
	visible, _ := document.Cut(stored)
	return visible
}

// Load makes the record the one that was stored. It keeps references to the value.
func (r *Record) Load(stored row.Row) {
	r.Reset()
	if stored.Kind == row.Delete {
		return
	}
	r.present = stored.Kind != Hidden
	r.added = r.present
	trailer, _ := r.rules.EachField(stored.Value, r.loadField) // The record's own fields give no error.
	if !r.hasTrailer {
		return
	}
	next := func() (part []byte) {
		length, size := binary.Uvarint(trailer)
		if size <= 0 || length > uint64(len(trailer)-size) {
			return nil
		}
		end := size + int(length)
		part, trailer = trailer[size:end:end], trailer[end:]
		if length == 0 {
			return nil
		}
		return part
	}
	r.added = next() != nil
	for _, s := range r.stamps() {
		*s = next()
	}
	for i := range r.fields {
		if f := &r.fields[i]; f.rule.Group != nil {
			f.marked = next() != nil
		} else {
			f.stamp = next()
		}
	}
}

func (r *Record) loadField(name []byte, nested bool, value document.Value) error {
	place := r.add(name, nested)
	r.fields[place].value = value
	r.fields[place].counted = len(value)
	r.bytes += len(value)
	return nil
}

func (r *Record) stamps() [4]*stamp {
	return [...]*stamp{&r.newest, &r.newestAdd, &r.oldestAdd, &r.removal}
}

// Kind returns the kind with which the record is stored. That of a present key is Insert.
func (r *Record) Kind() row.Kind {
	switch {
	case r.present:
		return row.Insert
	case len(r.fields) > 0 || r.removal != nil:
		return Hidden
	}
	return row.Delete
}

// AppendStored appends the record's stored form, which is empty for the kind Delete.
func (r *Record) AppendStored(to []byte) []byte {
	if r.Kind() == row.Delete {
		return to
	}
	r.order = r.order[:0]
	to = r.appendObject(to, nil)
	if !r.hasTrailer {
		return to
	}
	to = appendFlag(to, r.added)
	for _, s := range r.stamps() {
		to = appendPart(to, *s)
	}
	for _, place := range r.order {
		if f := &r.fields[place]; f.rule.Group != nil {
			to = appendFlag(to, f.marked)
		} else {
			to = appendPart(to, f.stamp)
		}
	}
	return to
}

func appendPart(to, part []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(part))), part...)
}

func appendFlag(to []byte, set bool) []byte {
	if set {
		return append(to, 1, 1)
	}
	return append(to, 0)
}

// appendObject appends the map of the fields whose names start with prefix, which is nil for the
// whole record. It adds their places to the record's order.
func (r *Record) appendObject(to, prefix []byte) []byte {
	if len(r.rules.Parents) == 0 {
		to = document.AppendMapHeader(to, len(r.fields))
		for place := range r.fields {
			to = r.appendField(to, place, r.fields[place].name)
		}
		return to
	}
	var entries []byte
	var parents [][]byte
	count := 0
	for place := range r.fields {
		f := &r.fields[place]
		if prefix != nil && (!f.nested || !bytes.HasPrefix(f.name, prefix)) {
			continue
		}
		parent := r.parentOf(f, len(prefix))
		switch {
		case parent == nil:
			entries = r.appendField(entries, place, f.name[len(prefix):])
		case slices.ContainsFunc(parents, func(done []byte) bool { return bytes.Equal(done, parent) }):
			continue
		default:
			parents = append(parents, parent)
			entries = r.appendObject(document.AppendText(entries, parent[len(prefix):]), f.name[:len(parent)+1])
		}
		count++
	}
	return append(document.AppendMapHeader(to, count), entries...)
}

// parentOf returns the name of the next object on the way to a field, after the first bytes of its
// name. It is nil if there is no further one.
func (r *Record) parentOf(f *field, after int) []byte {
	dot := bytes.IndexByte(f.name[after:], '.')
	if !f.nested || dot < 0 || !r.rules.Parents[string(f.name[:after+dot])] {
		return nil
	}
	return f.name[:after+dot]
}

func (r *Record) appendField(to []byte, place int, name []byte) []byte {
	r.order = append(r.order, place)
	to = document.AppendText(to, name)
	switch f := &r.fields[place]; {
	case f.value == nil:
		return append(to, document.Null...)
	case f.joined:
		return document.AppendText(to, f.value.Text())
	default:
		return append(to, f.value...)
	}
}
