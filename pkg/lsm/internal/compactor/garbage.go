package compactor

import (
	"context"
	"errors"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// evident is the share of a cell that tombstones must seem to cover for it to
	// be chosen without a scan.
	evident = 2 * store.WorthRewriting
	// suspicious is the share from which a cell is scanned on. It is half of what
	// is worth rewriting, since the guesses behind it are rough.
	suspicious = store.WorthRewriting / 2
	// sampleShare is how much is read of a cell that seems to hold too few newer
	// writes to matter. They may each replace a value far above the average.
	sampleShare = 1.0 / 32
	checkEvery  = 64 // keys
)

// raw is the cell's keys and values, live and dead.
func (c Cell) raw() float64 {
	if c.bottom == nil {
		return c.above.raw
	}
	return c.above.raw + float64(c.bottom.RawSize-c.bottom.RangeKeySize)
}

// hasAbove reports whether compacting the cell would merge or move anything.
func (c Cell) hasAbove() bool { return c.above.sources > 0 || c.above.rangeDeletes }

// ownDead is the raw garbage that a table's properties show.
func ownDead(t *Table) float64 {
	if t == nil {
		return 0
	}
	return float64(min(t.TombstoneSize+t.PinnedSize, t.RawSize))
}

// guess is the raw garbage if each of n writes killed an average bottom entry.
func (c Cell) guess(n float64) float64 {
	if c.bottom == nil || c.bottom.Entries == 0 {
		return 0
	}
	return min(n/float64(c.bottom.Entries), 1) * float64(c.bottom.RawSize)
}

// inquiry finds how much of one cell is dead. Table statistics cannot: they do
// not know whether a write above replaces a key below.
type inquiry struct {
	Cell
	// lower and upper are the iterator's bounds; nil is none.
	lower, upper []byte
	blockSize    int
	effort       Effort
	// blind is set when a memtable may hold writes that the cell does not count.
	blind bool
}

// deadShare is the garbage in the cell's raw bytes, from 0 to 1.
func (q *inquiry) deadShare(ctx context.Context, db DB) (float64, error) {
	total, a := max(q.raw(), 1), q.above
	own := ownDead(q.bottom) / total
	shown := min(own+(q.guess(a.tombstones)+a.tombstones*TrailerSize)/total, 1)
	alone := !q.hasAbove() || q.bottom == nil && a.sources == 1 && !a.ownGarbage && !a.rangeDeletes
	switch {
	case alone && !q.blind:
		return own, nil
	// Too few writes, even if each replaced a whole block.
	case !q.likely() && own+a.entries*float64(q.blockSize)/total < store.WorthRewriting:
		return shown, nil
	case q.effort == Glance, q.effort == Decide && shown >= evident:
		return shown, nil
	}
	share, err := q.scan(ctx, db)
	return max(share, own), err
}

// likely reports whether the writes above could well kill enough to matter.
func (q *inquiry) likely() bool {
	if q.bottom == nil || q.blind || q.above.rangeDeletes {
		return true
	}
	// Values that overfill their blocks include huge values, of which a few are enough.
	b := q.bottom
	huge := b.ValueSize > b.DataBlocks*int64(q.blockSize)
	return huge || max(q.guess(q.above.entries), q.above.raw) >= suspicious*q.raw()
}

func (q *inquiry) scan(ctx context.Context, db DB) (share float64, err error) {
	iter, err := db.NewIterator(false)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()
	iter.SetBounds(q.lower, q.upper)

	total, sampling := q.raw(), !q.likely()
	apart := q.above.unseen || q.bottom != nil && (q.bottom.ValuesApart || q.bottom.Pinned > 0)
	unseen := apart || q.above.rangeDeletes || q.blind
	var live float64
	for n, valid := 1, iter.First(); valid; n, valid = n+1, iter.Next() {
		live += float64(len(iter.Key()) + TrailerSize + iter.ValueLen())
		if n%checkEvery != 0 {
			continue
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		passed := max(float64(iter.Passed()), live)
		dead := passed - live
		switch {
		case sampling && passed >= sampleShare*total && dead < suspicious*passed:
			return dead / passed, nil
		case q.effort == Decide && dead >= store.WorthRewriting*total:
			return dead / passed, nil
		}
		sampling = sampling && passed < sampleShare*total
	}
	passed := float64(iter.Passed())
	if q.blind { // what the memtable holds will be written too
		q.above.raw += max(passed-total, 0)
	}
	if unseen {
		passed = max(passed, total)
	}
	return max(passed-live, 0) / max(passed, 1), nil
}

// deadBytes turns a share of raw garbage into bytes on disk.
func (c Cell) deadBytes(share float64) int64 {
	var shared int64
	size, raw := c.above.dataSize, c.above.dataRaw
	if b := c.bottom; b != nil {
		shared = b.SharedGarbage
		// What stays will compress as the bottom table does, unless that is too small to tell.
		if float64(b.RawSize) >= c.raw()/4 {
			size, raw = 0, 0
		}
		size, raw = size+float64(b.Size-shared), raw+float64(b.RawSize)
	}
	if share < store.WorthRewriting || raw == 0 {
		return shared + int64(share*float64(c.Size-shared))
	}
	return max(c.Size-int64((1-share)*c.raw()*size/raw), 0)
}

// dirty reports whether a table holds enough garbage of its own to be rewritten.
func dirty(t Table, mode store.Mode) bool {
	dead := t.Tombstones + t.Pinned
	switch {
	case t.SharedGarbage > 0, t.RangeDeletes > 0, mode == store.Optimize && dead > 0:
		return true
	case dead+t.RangeKeyDeletes == 0:
		return false
	}
	// A leftover of tamp's own marker is one range key delete, and no reason.
	return float64(dead+t.RangeKeyDeletes) >= store.WorthRewriting*float64(t.Entries) ||
		ownDead(&t) >= store.WorthRewriting*float64(t.RawSize)
}
