package compactor

import (
	"context"
	"errors"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// certainShare is the share of a cell that tombstones must seem to cover for it to
	// be chosen without a scan.
	certainShare = 2 * store.WorthRewriting
	// scanShare is the estimated share of garbage from which a cell is scanned. It is half
	// of what is worth rewriting, because the estimate is rough.
	scanShare = store.WorthRewriting / 2
	// sampleShare is how much is read of a cell that seems to hold too few newer
	// writes to matter. They may each replace a value far above the average.
	sampleShare = 1.0 / 32
	// checkEvery is the number of keys after which a scan checks whether it can stop.
	checkEvery = 64 // keys
)

// raw returns the uncompressed size of the cell's keys and values, both live and dead.
func (c Cell) raw() float64 {
	if c.bottom == nil {
		return c.above.raw
	}
	return c.above.raw + float64(c.bottom.RawSize-c.bottom.RangeKeySize)
}

// hasAbove reports whether compacting the cell would merge or move anything.
func (c Cell) hasAbove() bool { return c.above.sources > 0 || c.above.rangeDeletes }

// ownDeadSize returns the uncompressed size of the garbage that a table's properties show.
// It is 0 for a nil table.
func ownDeadSize(t *Table) float64 {
	if t == nil {
		return 0
	}
	return float64(min(t.TombstoneSize+t.PinnedSize, t.RawSize))
}

// guessDead returns the uncompressed size of the garbage if each of n writes replaced an
// average entry of the bottom table.
func (c Cell) guessDead(n float64) float64 {
	if c.bottom == nil || c.bottom.Entries == 0 {
		return 0
	}
	return min(n/float64(c.bottom.Entries), 1) * float64(c.bottom.RawSize)
}

// garbageEstimator finds how much of one cell is dead. Table statistics alone cannot tell,
// because they do not show whether a write above replaces a key below.
type garbageEstimator struct {
	Cell
	// lower and upper are the bounds of the scan. A nil bound leaves that side open.
	lower, upper []byte
	blockSize    int
	effort       Effort
	// unlistedWrites is set when a memtable may hold writes that the cell does not count.
	unlistedWrites bool
}

// deadShare returns the share of the cell's uncompressed bytes that is garbage, from 0 to
// 1. It scans the cell only if the properties leave that open and the effort allows it.
func (e *garbageEstimator) deadShare(ctx context.Context, db DB) (float64, error) {
	total := max(e.raw(), 1)
	a := e.above
	own := ownDeadSize(e.bottom) / total
	shown := min(own+(e.guessDead(a.tombstones)+a.tombstones*TrailerSize)/total, 1)
	alone := !e.hasAbove() || e.bottom == nil && a.sources == 1 && !a.ownGarbage && !a.rangeDeletes
	switch {
	case alone && !e.unlistedWrites:
		return own, nil
	// There are too few writes to matter, even if each replaced a whole block.
	case !e.likelyWorthRewriting() && own+a.entries*float64(e.blockSize)/total < store.WorthRewriting:
		return shown, nil
	case e.effort == PropertiesOnly, e.effort == ScanUntilDecided && shown >= certainShare:
		return shown, nil
	}
	share, err := e.scan(ctx, db)
	return max(share, own), err
}

// likelyWorthRewriting reports whether the writes above the bottom could plausibly replace
// enough data to make a rewrite worthwhile.
func (e *garbageEstimator) likelyWorthRewriting() bool {
	if e.bottom == nil || e.unlistedWrites || e.above.rangeDeletes {
		return true
	}
	// Values that overfill their blocks include huge values, of which a few are enough.
	b := e.bottom
	huge := b.ValueSize > b.DataBlocks*int64(e.blockSize)
	return huge || max(e.guessDead(e.above.entries), e.above.raw) >= scanShare*e.raw()
}

// scan measures the dead share by comparing the live bytes with all bytes that an iterator
// passes. It stops early if a sample shows little garbage, or if the effort is
// ScanUntilDecided and it has found enough.
func (e *garbageEstimator) scan(ctx context.Context, db DB) (share float64, err error) {
	iter, err := db.NewIterator(false)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()
	iter.SetBounds(e.lower, e.upper)

	total := e.raw()
	sampling := !e.likelyWorthRewriting()
	apart := e.above.unseen || e.bottom != nil && (e.bottom.ValuesApart || e.bottom.Pinned > 0)
	unseen := apart || e.above.rangeDeletes || e.unlistedWrites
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
		case sampling && passed >= sampleShare*total && dead < scanShare*passed:
			return dead / passed, nil
		// A share near the limit must be exact, because it also decides whether the neighbours are worth their cost.
		case e.effort == ScanUntilDecided && dead >= store.WorthRewriting*total && dead >= certainShare*passed:
			return dead / passed, nil
		}
		sampling = sampling && passed < sampleShare*total
	}
	passed := float64(iter.Passed())
	if e.unlistedWrites { // what the memtable holds will be written too
		e.above.raw += max(passed-total, 0)
	}
	if unseen {
		passed = max(passed, total)
	}
	return max(passed-live, 0) / max(passed, 1), nil
}

// deadBytes converts a share of uncompressed garbage into bytes on disk.
func (c Cell) deadBytes(share float64) int64 {
	var shared int64
	size := c.above.dataSize
	raw := c.above.dataRaw
	if b := c.bottom; b != nil {
		shared = b.SharedGarbage
		// What stays will compress as the bottom table does, unless that is too small to tell.
		if float64(b.RawSize) >= c.raw()/4 {
			size = 0
			raw = 0
		}
		size += float64(b.Size - shared)
		raw += float64(b.RawSize)
	}
	if share < store.WorthRewriting || raw == 0 {
		return shared + int64(share*float64(c.Size-shared))
	}
	return max(c.Size-int64((1-share)*c.raw()*size/raw), 0)
}

// hasOwnGarbage reports whether a table holds enough garbage of its own to be rewritten.
func hasOwnGarbage(t Table, mode store.Mode) bool {
	dead := t.Tombstones + t.Pinned
	switch {
	case t.SharedGarbage > 0, t.RangeDeletes > 0, mode == store.Optimize && dead > 0:
		return true
	case dead+t.RangeKeyDeletes == 0:
		return false
	}
	// One range key delete may be left from tamp's own no-op write, and must not cause a rewrite.
	return float64(dead+t.RangeKeyDeletes) >= store.WorthRewriting*float64(t.Entries) ||
		ownDeadSize(&t) >= store.WorthRewriting*float64(t.RawSize)
}
