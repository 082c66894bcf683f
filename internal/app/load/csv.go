package load

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/pkg/messages"
)

// csvRecords returns the records of a CSV file. The first has no rows, and stands for the header.
func (c *columns) csvRecords(decoded io.Reader) records {
	return func(yield func(record, []messages.Row) bool) {
		buffered := bufio.NewReader(decoded)
		h, first := c.findHeader(buffered)
		if !yield(first, nil) || h == nil {
			return
		}
		source := &recorder{source: buffered, lineEndsInCR: h.endsInCR}
		reader := h.newReader(source)
		rows := make([]messages.Row, 1)
		next := h.lastLine + 1
		for {
			cells, err := reader.Read()
			if errors.Is(err, io.EOF) {
				return
			}
			// The reader passes over empty lines, so they are at the start of the record's text.
			text := source.takeUntil(reader.InputOffset())
			trimmed := strings.TrimLeft(text, "\r\n")
			r := record{line: next + strings.Count(text[:len(text)-len(trimmed)], "\n"), text: strings.TrimRight(trimmed, "\r\n")}
			next += strings.Count(text, "\n")
			switch {
			case err != nil:
				r = badCSV(r, err)
			case isBlank(cells) || h.isRepeatedIn(cells):
				continue
			case !utf8.ValidString(r.text):
				r.err = errNotUTF8
			default:
				rows[0], r.err = h.rowOf(cells)
			}
			if !yield(r, rows) {
				return
			}
		}
	}
}

// badCSV returns a record with the error that reading it gave.
func badCSV(r record, err error) record {
	switch {
	case errors.Is(err, errRecordTooLong):
		r.err = invalid("the row has over %d bytes; look for a quote that is not closed", maxRecord)
		r.final = true
	case errors.Is(err, csv.ErrBareQuote):
		r.err = invalid(`a cell has a quote, but is not in quotes itself; write 5" as "5"""`)
	case errors.Is(err, csv.ErrQuote):
		r.err = invalid(`a cell starts with a quote that is not closed at its end; close it, and double each quote inside it`)
		// If the cell has taken in other lines, nothing shows where the next row starts.
		r.final = strings.Contains(r.text, "\n")
	default:
		return readError(r.line, err)
	}
	return r
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

// rowOf returns the row of a record's cells.
func (h *header) rowOf(cells []string) (r messages.Row, err error) {
	if len(cells) < len(h.fields) || !isBlank(cells[len(h.fields):]) {
		return r, invalid("the row has %d cells, and the header has %d; give each column one cell, in quotes if it has a %s",
			len(cells), len(h.fields), separatorNames[h.separator])
	}
	members := make(schema.Object, 0, h.likelySize)
	for i, f := range h.fields {
		switch cell := cells[i]; {
		case f.Name == "" && strings.TrimSpace(cell) != "":
			return r, invalid("cell %d has a value, but its column has no name in the header; name it, or delete it", i+1)
		case f.Name == "":
		case f.Name == schema.KeyField:
			r.Key = cell
		case f.Name == schema.PartitionField:
			r.Partition = cell
		case f.Name == schema.ValueField && cell != "":
			r.Value = []byte(cell)
		case f.Name != schema.ValueField:
			converted, err := h.columns.convertCell(f.Column, cell, &h.numbers)
			if err != nil {
				return r, err
			}
			members = members.WithQuoted(f.quoted, converted)
		}
	}
	r.Partition = cmp.Or(r.Partition, h.columns.opts.Partition)
	if r.Value == nil {
		r.Value = members.Closed()
		h.likelySize = len(r.Value) + 8
	} else if h.hasOtherValues(cells) {
		return r, errValueAndFields
	}
	if len(h.key) > 0 && h.columns.schema == nil {
		r.Key, err = h.keyOf(cells)
	}
	return r, err
}

// hasOtherValues reports whether any cell has a value, apart from those that an export adds.
func (h *header) hasOtherValues(cells []string) bool {
	for i, f := range h.fields {
		if cells[i] != "" && !schema.IsReserved(f.Name) {
			return true
		}
	}
	return false
}

// keyOf returns the key of a row in a table without columns.
func (h *header) keyOf(cells []string) (string, error) {
	parts := make([]string, len(h.key))
	for i, at := range h.key {
		if cells[at] == "" {
			return "", missingKey(h.fields[at].Name)
		}
		parts[i] = cells[at]
	}
	return schema.JoinKey(parts), nil
}

var errRecordTooLong = errors.New("the record is too long")

// recorder keeps what has been read since the last record, so that a bad one can be shown as it was
// written. It also bounds a record, which encoding/csv does not.
type recorder struct {
	source io.Reader
	// lineEndsInCR makes it turn carriage returns into newlines.
	lineEndsInCR bool
	kept         []byte
	offset       int64
}

// Read implements io.Reader.
func (r *recorder) Read(p []byte) (int, error) {
	if len(r.kept) > maxRecord {
		return 0, errRecordTooLong
	}
	n, err := r.source.Read(p)
	for i := 0; r.lineEndsInCR && i < n; i++ {
		if p[i] == '\r' {
			p[i] = '\n'
		}
	}
	r.kept = append(r.kept, p[:n]...)
	return n, err
}

// takeUntil returns the kept text up to an offset in the input, and forgets it.
func (r *recorder) takeUntil(offset int64) string {
	size := offset - r.offset
	text := string(r.kept[:size])
	r.kept = r.kept[size:]
	r.offset = offset
	return text
}
