package compactor

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/tamp/tamp/internal/format/pebbledir"
)

// sparseEntries is the number of entries per cell up to which a table is read key by key,
// to find each key's cell. The table's index could only place whole blocks.
const sparseEntries = 2000

// Cell is the range of keys from the start of one bottom table to the start of the next,
// on all levels. It is the smallest range that Pebble can rewrite. Where there is no
// bottom table, the tables above start cells.
type Cell struct {
	// Span ends at the last key known to be in the cell. A span that reached the
	// next cell would draw its tables into a compaction.
	Span
	// Size is the cell's bytes on disk, and Dead those that a rewrite would drop.
	Size, Dead int64
	// Chosen cells are compacted. Force lists tables that Pebble would leave alone.
	Chosen bool
	Force  []Table

	bottom *Table
	above  upperPart
}

// live returns the bytes that a rewrite of the cell would keep.
func (c Cell) live() int64 { return max(c.Size-c.Dead, 0) }

// upperPart sums up a cell's part of the tables above the bottom, and of the log.
type upperPart struct {
	// sources counts the tables that hold keys of the cell.
	sources int
	// raw is the uncompressed size of those keys and their values.
	raw                 float64
	entries, tombstones float64
	// dataSize and dataRaw leave out tables of tombstones, which compress unlike data.
	dataSize, dataRaw float64
	// ownGarbage is set when a source holds garbage by itself, and unseen when an
	// iterator would not meet all that is there.
	ownGarbage, unseen      bool
	rangeDeletes, rangeKeys bool
	// oldest is the lowest sequence number plus one, so that 0 can mean that there is
	// none.
	oldest uint64
}

// divide cuts the key space into cells, and returns them in key order. Each cell points to its
// bottom table within tables, so the caller must not reorder that slice.
func (o Order) divide(tables []Table) (cells []Cell) {
	var all, bottom []*Table
	for i := range tables {
		all = append(all, &tables[i])
	}
	slices.SortStableFunc(all, func(a, b *Table) int { return o(a.Start, b.Start) })
	for _, t := range all {
		if t.Level == Bottom {
			bottom = append(bottom, t)
		}
	}
	cells = make([]Cell, 0, len(bottom))
	next := 0 // the first bottom table that does not end before the key in hand
	for _, t := range all {
		for next < len(bottom) && o.endsBefore(*bottom[next], t.Start) {
			next++
		}
		covered := next < len(bottom) && o(bottom[next].Start, t.Start) <= 0
		switch {
		case t.Level == Bottom:
			cells = append(cells, Cell{Span: t.Span, Size: t.Size, bottom: t})
		case !covered && (len(cells) == 0 || o(cells[len(cells)-1].Start, t.Start) < 0):
			cells = append(cells, Cell{Span: Span{Start: t.Start, End: t.Start}})
		}
	}
	for _, t := range tables {
		if t.Level != Bottom {
			_, last := o.cellsOf(cells, t)
			cells[last].End = o.join(cells[last].Span, Span{Start: t.End, End: t.End}).End
		}
	}
	return cells
}

// portion says how much of one table lies in one cell. Weights are relative to those of
// the table's other portions.
type portion struct{ weight, entries, tombstones float64 }

// apportion divides the size and the counts of a table above the bottom among the cells
// that it touches.
func (o Order) apportion(ctx context.Context, cells []Cell, t Table) error {
	first, last := o.cellsOf(cells, t)
	cells = cells[first : last+1]
	portions, err := o.portionsOf(ctx, cells, t)
	if errors.Is(err, fs.ErrNotExist) { // An automatic compaction has moved its writes to another table.
		portions = spread(cells, t)
		err = nil
	}
	if err != nil {
		return err
	}
	var total float64
	for _, p := range portions {
		total += p.weight
	}
	for i, p := range portions {
		share := 1 / float64(len(cells))
		if total > 0 {
			share = p.weight / total
		}
		cells[i].above.rangeKeys = cells[i].above.rangeKeys || t.RangeKeySize > 0
		if share == 0 && !cells[i].above.rangeDeletes && t.RangeKeySize == 0 {
			continue
		}
		c := &cells[i]
		size := share * float64(t.Size)
		raw := share * float64(t.RawSize-t.RangeKeySize)
		c.Size += int64(size)
		a := &c.above
		a.sources++
		a.raw += raw
		a.entries += p.entries
		a.tombstones += p.tombstones
		if t.TombstoneSize < t.RawSize/2 {
			a.dataSize = a.dataSize + size - share*float64(t.SharedGarbage)
			a.dataRaw += raw
		}
		a.ownGarbage = a.ownGarbage || p.tombstones > 0 || t.Pinned > 0
		a.unseen = a.unseen || t.Pinned > 0 || t.ValuesApart
		if a.oldest == 0 || t.OldestSeq < a.oldest-1 {
			a.oldest = t.OldestSeq + 1
		}
	}
	return nil
}

// portionsOf returns the table's portion in each of the cells. It reads every key of a
// sparse table, and only the index of any other.
func (o Order) portionsOf(ctx context.Context, cells []Cell, t Table) (portions []portion, err error) {
	// A virtual table's file holds other keys too, and perhaps under another prefix.
	if len(cells) == 1 || t.virtual() {
		return spread(cells, t), nil
	}
	file, err := t.Open()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if t.RangeDeletes > 0 {
		if err := file.EachRangeDelete(func(w pebbledir.Write) { o.cover(cells, w) }); err != nil {
			return nil, err
		}
	}
	portions = make([]portion, len(cells))
	if t.Entries <= sparseEntries*int64(len(cells)) {
		i := 0
		err := file.EachPoint(func(w pebbledir.Write) bool {
			for i+1 < len(cells) && o(w.Key, cells[i+1].Start) >= 0 {
				i++
			}
			portions[i].add(w)
			return ctx.Err() == nil
		})
		return portions, errors.Join(err, ctx.Err())
	}
	var total float64
	for i := range cells {
		span := t.Span
		if i > 0 {
			span.Start = cells[i].Start
		}
		if i+1 < len(cells) {
			span.End = cells[i+1].Start
		}
		size, err := file.BytesWithin(span)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		portions[i].weight = float64(size)
		total += float64(size)
	}
	for i, p := range portions {
		share := p.weight / max(total, 1)
		portions[i].entries = share * float64(t.Entries)
		portions[i].tombstones = share * float64(t.Tombstones)
	}
	return portions, nil
}

// add counts one write in the portion.
func (p *portion) add(w pebbledir.Write) {
	p.weight += float64(len(w.Key) + TrailerSize + w.ValueLen)
	p.entries++
	if w.Tombstone {
		p.tombstones++
	}
}

// spread divides a table evenly among cells. For several cells that is only a guess, so it
// marks them as it would for a range delete, which makes sure that each is scanned.
func spread(cells []Cell, t Table) []portion {
	portions := make([]portion, len(cells))
	for i := range portions {
		n := float64(len(cells))
		portions[i] = portion{weight: 1, entries: float64(t.Entries) / n, tombstones: float64(t.Tombstones) / n}
		cells[i].above.rangeDeletes = cells[i].above.rangeDeletes || t.RangeDeletes > 0 || len(cells) > 1
	}
	return portions
}

// cover marks the cells that lie under the range delete w.
func (o Order) cover(cells []Cell, w pebbledir.Write) {
	first, last := o.cellsOf(cells, Table{Span: Span{Start: w.Key, End: w.End}, EndExcluded: true})
	for i := first; i <= last; i++ {
		cells[i].above.rangeDeletes = true
	}
}

// addUnflushed counts one write from the log in its cell, which it widens or creates if
// necessary. It returns the cells.
func (o Order) addUnflushed(cells []Cell, w pebbledir.Write) []Cell {
	span := Span{Start: w.Key, End: w.Key}
	if len(cells) == 0 {
		key := bytes.Clone(w.Key)
		cells = []Cell{{Span: Span{Start: key, End: key}}}
	}
	c := &cells[o.cellOf(cells, w.Key)]
	if o(span.Start, c.Start) < 0 {
		c.Start = bytes.Clone(span.Start)
	}
	if o(span.End, c.End) > 0 {
		c.End = bytes.Clone(span.End)
	}
	if w.End != nil && o(w.Key, w.End) < 0 {
		o.cover(cells, w)
	}
	var p portion
	p.add(w)
	c.Size += int64(p.weight)
	a := &c.above
	// A log may hold several versions of a key, so it is never a cell's only source.
	a.sources = max(a.sources, 2)
	a.raw += p.weight
	a.entries++
	a.tombstones += p.tombstones
	return cells
}
