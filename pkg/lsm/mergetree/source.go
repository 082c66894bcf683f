package mergetree

import (
	"context"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
)

// checkEvery is how many bytes of rows a cursor reads between looks at its context.
const checkEvery = 256 << 10

// source reads a version's files, without their dead rows.
type source struct {
	ctx     context.Context
	version *version
	bulk    bool
	// With a timeField, rows from before the horizon are left out too.
	timeField string
	horizon   int64
	// onRead, if set, is told of each further share of the files' bytes.
	onRead func(int64)
	// rowBytes is the size of all rows read so far, dead or alive.
	rowBytes int64
}

// rowOverhead is about what a file takes for a row, beside its key and value.
const rowOverhead = 8

func sizeOf(r *merge.Record) int64 { return int64(len(r.Key) + len(r.Value) + rowOverhead) }

func (s *source) cursors(runs []levels.Run, from []byte) (cursors []merge.Cursor) {
	for _, run := range runs {
		cursors = append(cursors, &runCursor{source: s, files: run.From(from), from: from})
	}
	return cursors
}

func (s *source) union(runs []levels.Run) merge.Cursor {
	return merge.Union(s.cursors(runs, nil))
}

// runCursor reads files one after the other.
type runCursor struct {
	*source
	files  levels.Run
	from   []byte
	reader table.Reader
	head   [1]merge.Record
	// rows and reported are how much of the first file was read, and told to onRead.
	rows, reported int64
	unchecked      int64
}

func (c *runCursor) Next() ([]merge.Record, error) {
	for len(c.files) > 0 {
		f, record := c.files[0], &c.reader.Record
		found, err := c.advance(f)
		if err != nil {
			return nil, err
		}
		if !found {
			if err := c.endFile(f); err != nil {
				return nil, err
			}
			continue
		}
		c.rows++
		size := sizeOf(record)
		if c.rowBytes, c.unchecked = c.rowBytes+size, c.unchecked+size; c.unchecked >= checkEvery {
			if err := c.report(int64(float64(f.Size) * float64(c.rows) / float64(f.Rows))); err != nil {
				return nil, err
			}
		}
		if !c.version.isDead(f, c.reader.Position) && !c.expired(f, record) {
			c.head[0] = *record
			return c.head[:], nil
		}
	}
	return nil, nil
}

func (c *runCursor) advance(f *levels.File) (bool, error) {
	if c.reader.IsOpen() {
		return c.reader.Next()
	}
	if err := c.reader.Open(c.version.tables[f.Name], f, c.bulk); err != nil {
		return false, err
	}
	return c.reader.First(c.from)
}

func (c *runCursor) endFile(f *levels.File) error {
	if err := c.report(f.Size); err != nil {
		return err
	}
	c.files, c.from, c.rows, c.reported = c.files[1:], nil, 0, 0
	return c.reader.Close()
}

func (c *runCursor) report(read int64) error {
	if c.onRead != nil {
		c.onRead(read - c.reported)
	}
	c.reported, c.unchecked = read, 0
	return c.ctx.Err()
}

func (c *runCursor) expired(f *levels.File, r *merge.Record) bool {
	if c.timeField == "" || f.MinTime >= c.horizon {
		return false
	}
	seconds, ok := document.Field(r.Value, c.timeField).Seconds()
	return ok && seconds < c.horizon
}

func (c *runCursor) Close() error { return c.reader.Close() }
