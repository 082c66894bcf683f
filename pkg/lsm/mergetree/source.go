package mergetree

import (
	"context"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
)

// checkEvery is how many bytes of rows a cursor reads between checks of its context.
const checkEvery = 256 << 10

// source reads a version's files, without their dead rows.
type source struct {
	ctx     context.Context
	version *version
	bulk    bool
	// If expiry is set and has a time field, rows whose time is earlier than expiredBefore are left out too.
	expiry        *tableopts.Options
	expiredBefore int64
	// onRead, if set, is called with the number of file bytes read since its last call.
	onRead func(int64)
	// rowBytes is the size of all rows read so far, dead or alive.
	rowBytes int64
}

// rowOverhead is about what a file takes for a row, beside its key and value.
const rowOverhead = 8

// sizeOf estimates the uncompressed bytes that a record takes in a file.
func sizeOf(r *merge.Record) int64 { return int64(len(r.Key) + len(r.Value) + rowOverhead) }

// cursors returns one cursor for each run, which starts at the key from.
func (s *source) cursors(runs []levels.Run, from []byte) (cursors []merge.Cursor) {
	for _, run := range runs {
		cursors = append(cursors, &runCursor{source: s, files: run.From(from), from: from})
	}
	return cursors
}

// union returns one cursor over all keys of the runs.
func (s *source) union(runs []levels.Run) merge.Cursor {
	return merge.Union(s.cursors(runs, nil))
}

// runCursor is a merge.Cursor that reads files one after the other.
type runCursor struct {
	*source
	files  levels.Run
	from   []byte
	reader table.Reader
	head   [1]merge.Record
	// rows counts the rows read from the first file, and reported its bytes that were
	// passed to onRead. unchecked counts the row bytes since the context was last checked.
	rows, reported int64
	unchecked      int64
}

func (c *runCursor) Next() ([]merge.Record, error) {
	for len(c.files) > 0 {
		f := c.files[0]
		record := &c.reader.Record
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
		c.rowBytes += size
		c.unchecked += size
		if c.unchecked >= checkEvery {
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

// advance moves to the next row of f, and opens f first if necessary.
func (c *runCursor) advance(f *levels.File) (bool, error) {
	if c.reader.IsOpen() {
		return c.reader.Next()
	}
	if err := c.reader.Open(c.version.tables[f.Name], f, c.bulk); err != nil {
		return false, err
	}
	return c.reader.First(c.from)
}

// endFile closes f, which has been read to its end, and moves on to the next file.
func (c *runCursor) endFile(f *levels.File) error {
	if err := c.report(f.Size); err != nil {
		return err
	}
	c.files = c.files[1:]
	c.from = nil
	c.rows = 0
	c.reported = 0
	return c.reader.Close()
}

// report tells onRead that read bytes of the current file are done, and checks the
// context.
func (c *runCursor) report(read int64) error {
	if c.onRead != nil {
		c.onRead(read - c.reported)
	}
	c.reported = read
	c.unchecked = 0
	return c.ctx.Err()
}

// expired reports whether the time field of r is earlier than expiredBefore.
func (c *runCursor) expired(f *levels.File, r *merge.Record) bool {
	if c.expiry == nil || c.expiry.TimeField == "" || f.MinTime >= c.expiredBefore {
		return false
	}
	seconds, err := document.Field(r.Value, c.expiry.TimeField).Seconds(c.expiry.TimeUnit)
	return err == nil && seconds < c.expiredBefore
}

func (c *runCursor) Close() error { return c.reader.Close() }
