package load

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/pkg/messages"
)

// maxTitleLines is the most lines, apart from empty ones, that may stand above the header.
const maxTitleLines = 50

// separators lists the characters that may stand between cells.
var separators = []rune{',', ';', '\t', '|'}

var separatorNames = map[rune]string{',': "comma", ';': "semicolon", '\t': "tab", '|': "vertical bar"}

// emptyRow lists the characters of lines that have no value, whatever their separator.
const emptyRow = " \t,;|\r\n"

// header is the line that names a CSV file's columns, and what it shows about the file.
type header struct {
	columns   *columns
	separator rune
	// padded is set if a space follows each separator.
	padded   bool
	endsInCR bool
	lastLine int
	names    []string
	fields   []field
	// key holds the places of the key's fields. It is empty if the file has the key in one reserved field.
	key        []int
	numbers    numberReader
	likelySize int
}

// field is one column of a CSV file. It has no name if its header cell is empty.
type field struct {
	messages.Column
	// quoted is the name as a JSON string.
	quoted string
}

// findHeader reads up to the first line that names all fields of the key. It returns no header if
// the file is empty, or if the record has an error.
func (c *columns) findHeader(source *bufio.Reader) (*header, record) {
	var first record
	// unclosed is the text since a line that left a quote open, because a name may have a line break.
	var unclosed []byte
	titles := 0
	for number := 1; titles <= maxTitleLines; number++ {
		line, endsInCR, err := readLine(source)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, badCSV(record{line: number}, err)
		}
		h := c.headerIn(line)
		togglesQuote := strings.Count(line, `"`)%2 == 1
		if len(unclosed) > 0 && togglesQuote {
			h = cmp.Or(c.headerIn(string(unclosed)+line), h)
		}
		if h != nil && !h.isTitle(source) {
			h.lastLine = number
			h.endsInCR = endsInCR
			return h.complete(line, titles-strings.Count(strings.Join(h.names, ""), "\n"))
		}
		if isOpen := len(unclosed) > 0; isOpen != togglesQuote && len(unclosed) < maxRecord {
			unclosed = append(append(unclosed, line...), '\n')
		} else {
			unclosed = nil
		}
		if strings.Trim(line, emptyRow) != "" {
			titles++
			first = cmp.Or(first, record{line: number, text: line})
		}
	}
	if titles > 0 {
		first.err = c.noHeader(first.text)
		first.final = true
		first.otherFormat = otherFormat(strings.TrimSpace(first.text), CSV)
	}
	return nil, first
}

// isTitle reports whether the line has only the key's name, and the next one has that and more.
func (h *header) isTitle(source *bufio.Reader) bool {
	if h.countNames() > 1 {
		return false
	}
	next := h.columns.headerIn(peekLine(source))
	return next != nil && next.countNames() > 1
}

// peekLine returns the next line that has a value, or as much of it as the buffer holds, and leaves
// it unread. It waits for the line's end, so that a slow pipe gives the same line as a file.
func peekLine(source *bufio.Reader) string {
	var line []byte
	for size := 1; ; size++ {
		ahead, err := source.Peek(size) // An error shows again at the next read.
		if err != nil {
			return string(line)
		}
		switch last := ahead[size-1]; {
		case len(line) == 0 && strings.IndexByte(emptyRow, last) >= 0:
		case last == '\r', last == '\n':
			return string(line)
		default:
			line = append(line, last)
		}
	}
}

// countNames returns how many of the header's cells are not empty.
func (h *header) countNames() (count int) {
	for _, name := range h.names {
		if name != "" {
			count++
		}
	}
	return count
}

// readLine returns the next line without its end, and whether that was a lone carriage return.
func readLine(source *bufio.Reader) (line string, endsInCR bool, err error) {
	var text []byte
	for len(text) <= maxRecord {
		b, err := source.ReadByte()
		switch {
		case b == '\n', errors.Is(err, io.EOF) && len(text) > 0:
			return string(text), false, nil
		case err != nil:
			return "", false, err
		case b != '\r':
			text = append(text, b)
			continue
		}
		if next, _ := source.Peek(1); string(next) != "\n" { // An error shows again at the next read.
			return string(text), true, nil
		}
	}
	return "", false, errRecordTooLong
}

func (c *columns) noHeader(firstLine string) error {
	switch {
	case len(c.key) == 0:
		return errNoKeyFlag
	case !utf8.ValidString(firstLine):
		return errNotUTF8
	}
	return invalid("no header names the key %.200s; the file starts with %.120q, and needs a line with the names of its columns", strings.Join(c.key, ","), firstLine)
}

// headerIn returns the header that a line is, or nil if it lacks the key. Of several separators
// that show the key, the one that gives the most names wins.
func (c *columns) headerIn(line string) (best *header) {
	for _, separator := range separators {
		h := &header{columns: c, separator: separator, padded: separator != '\t'}
		names, err := h.newReader(strings.NewReader(line)).Read()
		if err != nil || best != nil && len(names) <= len(best.names) {
			continue
		}
		h.names = trimNames(names)
		for _, name := range c.key {
			h.key = append(h.key, findField(h.names, name))
		}
		if slices.Contains(h.key, -1) {
			h.key = nil
		}
		if len(h.key) == 0 && !slices.Contains(h.names, schema.KeyField) {
			continue
		}
		gaps := len(names) - 1
		unquoted := quotedText.ReplaceAllString(line, `""`)
		h.padded = h.padded && gaps > 0 && strings.Count(unquoted, string(separator)+" ") == gaps
		best = h
	}
	return best
}

var quotedText = regexp.MustCompile(`"[^"]*"`)

func trimNames(cells []string) []string {
	names := make([]string, len(cells))
	for i, cell := range cells {
		names[i] = strings.TrimSpace(strings.TrimPrefix(cell, "\ufeff"))
	}
	return names
}

// complete matches the header's names to the table's columns, and returns it with its record.
func (h *header) complete(line string, titles int) (*header, record) {
	r := record{line: h.lastLine, text: line}
	if r.err = h.matchNames(); r.err != nil {
		r.final = true
		return nil, r
	}
	if titles > 0 {
		r.note = fmt.Sprintf("the header is on line %d, and what stands above it is left out", h.lastLine)
	}
	// Spreadsheets save semicolons where the comma is the decimal mark.
	h.numbers = numberReader{mark: h.columns.opts.Mark, commaLikely: h.separator == ';'}
	return h, r
}

// matchNames sets the header's fields, up to the last that has a name.
func (h *header) matchNames() error {
	if len(h.names) > 16*messages.MaxColumns {
		return invalid("the header has %d cells; use at most %d", len(h.names), 16*messages.MaxColumns)
	}
	taken := map[string]string{}
	for i, name := range h.names {
		if name == "" {
			continue
		}
		if !utf8.ValidString(name) {
			return errNotUTF8
		}
		column := messages.Column{Name: name}
		if !schema.IsReserved(name) {
			var err error
			if column, err = h.columns.columnOf(name); err != nil {
				return err
			}
		}
		if other, twice := taken[column.Name]; twice {
			return invalid("the header has both %.80q and %.80q, which name one column; rename or delete one", other, name)
		}
		taken[column.Name] = name
		h.fields = append(h.fields, make([]field, i-len(h.fields))...)
		h.fields = append(h.fields, field{Column: column, quoted: schema.Quote(column.Name)})
	}
	return nil
}

func (h *header) newReader(source io.Reader) *csv.Reader {
	reader := csv.NewReader(source)
	reader.Comma = h.separator
	reader.TrimLeadingSpace = h.padded
	reader.FieldsPerRecord = -1
	reader.ReuseRecord = true
	return reader
}

// isRepeatedIn reports whether cells are the header again, as in files that were joined. A single
// cell is always data.
func (h *header) isRepeatedIn(cells []string) bool {
	last := len(h.fields) - 1
	return last > 0 && len(cells) == len(h.names) && strings.TrimSpace(cells[last]) == h.names[last] && slices.Equal(trimNames(cells), h.names)
}
