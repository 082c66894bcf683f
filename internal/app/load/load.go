// Package load reads a table's rows from JSON Lines, as people and programs save them.
package load

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"iter"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxLine leaves room for spaces around the largest row.
	maxLine = 4 << 20
	// A chunk ends when it reaches either of these limits.
	chunkBytes, chunkRows = 8 << 20, 1 << 16
)

// Chunk holds consecutive rows and the line number of each. If Err is set, it is the last
// chunk, and its rows are those that came before the error.
type Chunk struct {
	Rows  []messages.Row
	Lines []int
	Err   error
	size  int
}

// Chunks yields the rows of input, and reads ahead while the caller works. Each chunk
// holds the rows that have arrived since the last one, so a file gives large chunks and
// the rows of a slow pipe are not delayed. The sequence also ends when ctx is cancelled,
// but a read that is blocked on input is not interrupted.
func Chunks(ctx context.Context, input io.Reader) iter.Seq[Chunk] {
	return func(yield func(Chunk) bool) {
		// partial holds the chunk that is being filled, unless the reader or the caller
		// has taken it. A full chunk goes through full, which makes the reader wait for
		// the caller.
		partial := make(chan Chunk, 1)
		done := make(chan struct{})
		full := make(chan Chunk)
		go func() {
			defer close(done)
			read(input, func(line int, r messages.Row, err error) bool {
				var c Chunk
				select {
				case c = <-partial:
				default:
				}
				c.Err = err
				if err == nil {
					c.Rows = append(c.Rows, r)
					c.Lines = append(c.Lines, line)
					c.size = c.size + len(r.Key) + len(r.Value)
				}
				to := partial
				if c.size >= chunkBytes || len(c.Rows) == chunkRows {
					to = full
				}
				select {
				case to <- c:
					return ctx.Err() == nil
				case <-ctx.Done():
					return false
				}
			})
		}()
		for {
			var c Chunk
			select {
			case <-ctx.Done():
				return
			case c = <-full:
			case c = <-partial:
			case <-done:
				if len(partial) == 0 {
					return
				}
				c = <-partial
			}
			if !yield(c) {
				return
			}
		}
	}
}

// read parses each line that is not blank and passes it to emit. It stops after the first
// error, or when emit returns false.
func read(input io.Reader, emit func(line int, r messages.Row, err error) bool) {
	lines := bufio.NewScanner(text.NewReader(input))
	lines.Buffer(make([]byte, 64<<10), maxLine+len("\r\n"))
	lines.Split(splitLines)
	number := 0
	for lines.Scan() {
		number++
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		r, err := parse(line)
		if err != nil {
			err = store.Errorf(store.CodeInvalid, "line %d: %w", number, err)
		}
		if !emit(number, r, err) || err != nil {
			return
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		emit(0, messages.Row{}, store.Errorf(store.CodeInvalid, "line %d has over %d bytes; give one row on each line", number+1, maxLine))
	} else if err != nil {
		emit(0, messages.Row{}, store.Errorf(store.CodeOf(err), "read line %d: %w", number+1, err))
	}
}

// splitLines is like bufio.ScanLines, but also ends a line at a lone carriage return.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	advance, line, err = bufio.ScanLines(data, atEOF)
	searched := line
	if advance == 0 {
		searched = data[:max(len(data)-1, 0)] // a newline may yet follow the last byte
	}
	if i := bytes.IndexByte(searched, '\r'); i >= 0 {
		advance = i + 1
		line = data[:i]
	}
	if len(line) > maxLine {
		return 0, nil, bufio.ErrTooLong
	}
	return advance, line, err
}

const example = `{"key":"k1","value":{"n":1}}`

// parse decodes one line, which is not empty, as a row.
func parse(line []byte) (messages.Row, error) {
	if line[0] == '[' {
		return messages.Row{}, errors.New("it starts an array; give one object on each line, as `jq -c '.[]'` does")
	}
	r, err := codec.DecodeExactJSON[messages.Row](line)
	if err != nil {
		return r, errors.New(err.Error() + "; each line is a whole row, like " + example)
	}
	return r, nil
}
