// Package jsonl reads a table's rows from JSON Lines, as people and programs save them.
package jsonl

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"iter"

	"golang.org/x/text/transform"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxLine leaves room for spaces around the largest row.
	maxLine = 4 << 20
	// A chunk ends at the first of these.
	chunkBytes, chunkRows = 8 << 20, 1 << 16
)

// Chunk is rows in order, and the number of each one's line. After an Err no more follow.
type Chunk struct {
	Rows  []messages.Row
	Lines []int
	Err   error
	size  int
}

// Chunks reads ahead while the caller works. Each chunk is what has come meanwhile, so a
// file gives large ones and a slow pipe is not kept waiting. The sequence also ends with
// ctx, though a read that blocks goes on.
func Chunks(ctx context.Context, input io.Reader) iter.Seq[Chunk] {
	return func(yield func(Chunk) bool) {
		// Ready holds the chunk being filled, unless the reader or the caller has taken it.
		ready, ended := make(chan Chunk, 1), make(chan struct{})
		full := make(chan Chunk)
		go func() {
			defer close(ended)
			read(input, func(line int, r messages.Row, err error) bool {
				var c Chunk
				select {
				case c = <-ready:
				default:
				}
				if c.Err = err; err == nil {
					c.Rows, c.Lines, c.size = append(c.Rows, r), append(c.Lines, line), c.size+len(r.Key)+len(r.Value)
				}
				to := ready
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
			case c = <-ready:
			case <-ended:
				if len(ready) == 0 {
					return
				}
				c = <-ready
			}
			if !yield(c) {
				return
			}
		}
	}
}

func read(input io.Reader, emit func(line int, r messages.Row, err error) bool) {
	lines := bufio.NewScanner(decoded(input))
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

// decoded turns UTF-16, which Windows shells write, into UTF-8. Anything else stays as it
// is, so that bad bytes are refused and not replaced.
func decoded(input io.Reader) io.Reader {
	buffered := bufio.NewReader(input)
	mark, _ := buffered.Peek(2)
	if order := text.UTF16Order(mark); order != nil {
		return transform.NewReader(buffered, fromUTF16{order: order})
	}
	return buffered
}

type fromUTF16 struct {
	transform.NopResetter
	order binary.ByteOrder
}

func (f fromUTF16) Transform(dst, src []byte, atEOF bool) (written, used int, err error) {
	fits := min(len(src), len(dst)/2) // two bytes become three at most
	dst, used = text.AppendUTF16(dst[:0], src[:fits], f.order, atEOF && fits == len(src))
	if fits < len(src) {
		err = transform.ErrShortDst
	} else if used < fits {
		err = transform.ErrShortSrc
	}
	return len(dst), used, err
}

// splitLines also ends a line at a carriage return alone.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	advance, line, err = bufio.ScanLines(data, atEOF)
	searched := line
	if advance == 0 {
		searched = data[:max(len(data)-1, 0)] // a newline may yet follow the last byte
	}
	if i := bytes.IndexByte(searched, '\r'); i >= 0 {
		advance, line = i+1, data[:i]
	}
	if len(line) > maxLine {
		return 0, nil, bufio.ErrTooLong
	}
	return advance, line, err
}

const example = `{"key":"k1","value":{"n":1}}`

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
