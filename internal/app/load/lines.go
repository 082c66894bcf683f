package load

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/tamp/tamp/pkg/messages"
)

// lineParser appends the rows of a line, which is UTF-8 and not blank.
type lineParser func(rows []messages.Row, line string) ([]messages.Row, error)

var (
	errNotUTF8 = invalid("it is not UTF-8; save the file in that encoding")
	errArray   = invalid("it starts an array; give one object on each line, as `jq -c '.[]'` does")
)

// lineRecords returns a record for each line that is not blank.
func lineRecords(decoded io.Reader, format Format, parse lineParser) records {
	return func(yield func(record, []messages.Row) bool) {
		source := &failureWatch{Reader: decoded}
		lines := bufio.NewScanner(source)
		lines.Buffer(make([]byte, 64<<10), maxRecord+len("\r\n"))
		lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			// The start of a line before a failed read is no line.
			return splitLines(data, atEOF && !source.failed)
		})
		var rows []messages.Row
		number := 0
		first := true
		for lines.Scan() {
			number++
			r := record{line: number, text: lines.Text()}
			line := strings.TrimSpace(strings.TrimPrefix(r.text, "\ufeff"))
			switch {
			case line == "":
				continue
			case !utf8.ValidString(line):
				r.err = errNotUTF8
			case line[0] == '[':
				r.err = errArray
				r.final = first
			default:
				rows, r.err = parse(rows[:0], line)
				r.final = errors.Is(r.err, errNoKeyFlag)
			}
			if first {
				r.otherFormat = otherFormat(line, format)
				first = false
			}
			if !yield(r, rows) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(record{line: number + 1, final: true, err: invalid("it has over %d bytes; give one row on each line", maxRecord)}, nil)
		} else if err != nil {
			yield(readError(number+1, err), nil)
		}
	}
}

// failureWatch records whether a read has failed, which a bufio.Scanner does not tell its split function.
type failureWatch struct {
	io.Reader
	failed bool
}

// Read implements io.Reader.
func (w *failureWatch) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.failed = err != nil && !errors.Is(err, io.EOF)
	return n, err
}

// splitLines is like bufio.ScanLines, but also ends a line at a lone carriage return.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	advance, line, err = bufio.ScanLines(data, atEOF)
	searched := line
	if advance == 0 {
		searched = data[:max(len(data)-1, 0)] // A newline may yet follow the last byte.
	}
	if i := bytes.IndexByte(searched, '\r'); i >= 0 {
		advance = i + 1
		line = data[:i]
	}
	if len(line) > maxRecord {
		return 0, nil, bufio.ErrTooLong
	}
	return advance, line, err
}
