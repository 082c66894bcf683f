package trim

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/sst"
)

// maxIdleTables is the most newer tables that stay open without being read.
const maxIdleTables = 64

// openTable is a newer table that is open.
type openTable struct {
	*sst.Table
	deletes []sst.RangeDelete
	// inUse is set while a cursor reads it.
	inUse bool
}

// tableCache keeps newer tables open from one scan to the next, because a wide one lies over
// many. It holds no others, since an open file keeps its space after the owner has deleted it.
type tableCache struct {
	dir  string
	open map[uint64]*openTable
}

func (c *tableCache) get(entry pebbledir.Table) (*openTable, error) {
	if t := c.open[entry.Number]; t != nil {
		return t, nil
	}
	if len(c.open) >= maxIdleTables {
		c.closeUnless(func(t *openTable) bool { return t.inUse })
	}
	file, err := sst.Open(c.dir, entry)
	if err != nil {
		return nil, fmt.Errorf("table %06d: %w", entry.File, err)
	}
	t := &openTable{Table: file}
	if t.deletes, err = file.RangeDeletes(); err != nil {
		return nil, fmt.Errorf("table %06d: %w", entry.File, errors.Join(err, file.Close()))
	}
	c.open[entry.Number] = t
	return t, nil
}

// closeUnless closes the tables that keep does not accept.
func (c *tableCache) closeUnless(keep func(*openTable) bool) {
	for number, t := range c.open {
		if !keep(t) {
			_ = t.Close() // It was only read.
			delete(c.open, number)
		}
	}
}

// newerKeys finds the writes in newer tables that replace the keys of one table.
type newerKeys struct {
	cache *tableCache
	// ahead holds the tables that start after the last key, in the order of their first keys.
	ahead   []pebbledir.Table
	cursors []*cursor
}

// cursor is a position in one newer table.
type cursor struct {
	table   *openTable
	points  *sst.Points
	deletes []sst.RangeDelete
}

// newNewerKeys returns a newerKeys before the first key. The caller must close it.
func newNewerKeys(cache *tableCache, newer []pebbledir.Table) *newerKeys {
	wanted := make(map[uint64]bool, len(newer))
	for _, t := range newer {
		wanted[t.Number] = true
	}
	cache.closeUnless(func(t *openTable) bool { return wanted[t.Entry.Number] })
	return &newerKeys{cache: cache, ahead: slices.SortedFunc(slices.Values(newer), byFirstPoint)}
}

func byFirstPoint(a, b pebbledir.Table) int {
	return bytes.Compare(a.Points.Smallest.User, b.Points.Smallest.User)
}

// replacedAt returns the sequence number of the newest write that replaces key, or 0. Keys must
// be given in ascending order, each once.
func (n *newerKeys) replacedAt(key []byte) (newest uint64, err error) {
	for ; len(n.ahead) > 0 && bytes.Compare(n.ahead[0].Points.Smallest.User, key) <= 0; n.ahead = n.ahead[1:] {
		if n.ahead[0].Points.EndsBefore(key) {
			continue
		}
		if err := n.enter(n.ahead[0], key); err != nil {
			return 0, err
		}
	}
	n.cursors = slices.DeleteFunc(n.cursors, func(c *cursor) bool {
		if c.table.Entry.Points.EndsBefore(key) {
			err = errors.Join(err, c.close())
			return true
		}
		seq, _ := c.points.NewestReplacing(key)
		newest = max(newest, seq, deletedAt(&c.deletes, key))
		return false
	})
	return newest, err
}

// enter starts a cursor in a table, at key.
func (n *newerKeys) enter(entry pebbledir.Table, key []byte) error {
	table, err := n.cache.get(entry)
	if err != nil {
		return err
	}
	points, err := table.Points()
	if err != nil {
		return err
	}
	table.inUse = true
	first := sort.Search(len(table.deletes), func(i int) bool { return bytes.Compare(table.deletes[i].End, key) > 0 })
	n.cursors = append(n.cursors, &cursor{table: table, points: points, deletes: table.deletes[first:]})
	return nil
}

// close ends the cursor. Its error must not be dropped: a cursor that has failed finds no more
// tombstones, and the scan would wrongly count the table as free of the values that they hide.
// The same holds for one that has sought among keys with suffixes.
func (c *cursor) close() error {
	c.table.inUse = false
	err := c.points.Close()
	if err == nil && c.table.MetSuffixes() {
		err = errSplit
	}
	if err != nil {
		return fmt.Errorf("table %06d: %w", c.table.Entry.File, err)
	}
	return nil
}

func (n *newerKeys) close() (err error) {
	for _, c := range n.cursors {
		err = errors.Join(err, c.close())
	}
	return err
}
