package mergetree

import (
	"bytes"
	"errors"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
)

// deeperLevels looks keys up in the levels below a compaction's output. The keys come in
// ascending order, so it keeps one file open in each level.
type deeperLevels struct {
	version *version
	runs    []levels.Run
	open    []openFile
	found   *openFile
	// vectors are the deletion vectors that have grown.
	vectors map[string]*roaring.Bitmap
}

// openFile is the file of one run in which the last key was looked up.
type openFile struct {
	file   *levels.File
	table  *table.Table
	reader table.Reader
	// scans is set if the keys are so close together that reading all rows is quicker than searching.
	scans bool
	// more is set while a scan has not reached the file's end.
	more bool
}

// find moves to a key's record in f, if there is one.
func (o *openFile) find(f *levels.File, key []byte) (found bool, err error) {
	if o.file != f {
		if err := errors.Join(o.reader.Close(), o.reader.Open(o.table, f, o.scans)); err != nil {
			return false, err
		}
		o.file = f
		if o.scans {
			o.more, err = o.reader.First(key)
		}
	}
	if !o.scans {
		return o.reader.Find(key)
	}
	for o.more {
		if order := bytes.Compare(o.reader.Record.Key, key); order >= 0 {
			return order == 0, nil
		}
		o.more, err = o.reader.Next()
	}
	return false, err
}

func newDeeperLevels(v *version, output int) *deeperLevels {
	runs := v.From(output + 1)
	return &deeperLevels{version: v, runs: runs, open: make([]openFile, len(runs)), vectors: map[string]*roaring.Bitmap{}}
}

// Find returns the key's live record from the shallowest level that has one, or nil.
func (d *deeperLevels) Find(key []byte) (*merge.Record, error) {
	for i, run := range d.runs {
		at := &d.open[i]
		f := at.file
		if f == nil || bytes.Compare(key, f.MaxKey) > 0 {
			f = run.Find(key)
		}
		if f == nil {
			continue
		}
		if at.file != f {
			at.table = d.version.tables[f.Name]
		}
		if found, err := at.find(f, key); err != nil {
			return nil, err
		} else if found && !d.version.isDead(f, at.reader.Position) {
			d.found = at
			return &at.reader.Record, nil
		}
	}
	return nil, nil
}

// MarkFound adds the record that Find last returned to its file's deletion vector. It
// changes a copy, because readers share the version's vector.
func (d *deeperLevels) MarkFound() {
	name := d.found.file.Name
	if d.vectors[name] == nil {
		d.vectors[name] = roaring.New()
		if d.version.vectors[name] != nil {
			d.vectors[name] = d.version.vectors[name].Clone()
		}
	}
	d.vectors[name].Add(d.found.reader.Position)
}

func (d *deeperLevels) close() (err error) {
	for i := range d.open {
		err = errors.Join(err, d.open[i].reader.Close())
	}
	return err
}

// withStored is a cursor over a buffer that puts each key's stored record, if it has one, before its rows.
type withStored struct {
	rows    merge.Cursor
	stored  *deeperLevels
	records []merge.Record
}

// rowsPerSeek is about how many rows can be read in the time of one search.
const rowsPerSeek = 10

// newWithStored returns the cursor for a buffer with about so many keys.
func newWithStored(rows merge.Cursor, keys int, v *version) *withStored {
	stored := newDeeperLevels(v, -1)
	for i, run := range stored.runs {
		var count int64
		for _, f := range run {
			count += f.Rows
		}
		stored.open[i].scans = count <= rowsPerSeek*int64(keys)
	}
	return &withStored{rows: rows, stored: stored}
}

func (c *withStored) Next() ([]merge.Record, error) {
	rows, err := c.rows.Next()
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	stored, err := c.stored.Find(rows[0].Key)
	if stored == nil {
		return rows, err
	}
	c.records = append(append(c.records[:0], *stored), rows...)
	return c.records, nil
}

func (c *withStored) Close() error { return errors.Join(c.rows.Close(), c.stored.close()) }
