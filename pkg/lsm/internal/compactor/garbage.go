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
	// scanShare is the share from which a cell is scanned on. It is half of what
	// is worth rewriting, since the guesses behind it are rough.
	scanShare = store.WorthRewriting / 2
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

// ownDeadSize is the raw garbage that a table's properties show.
func ownDeadSize(t *Table) float64 {
	if t == nil {
		return 0
	}
	return float64(min(t.TombstoneSize+t.PinnedSize, t.RawSize))
}

// guessDead is the raw garbage if each of n writes killed an average bottom entry.
func (c Cell) guessDead(n float64) float64 {
	if c.bottom == nil || c.bottom.Entries == 0 {
		return 0
	}
	return min(n/float64(c.bottom.Entries), 1) * float64(c.bottom.RawSize)
}

// garbageEstimator finds how much of one cell is dead. Table statistics cannot: they do
// not know whether a write above replaces a key below.
type garbageEstimator struct {
	Cell
	// lower and upper are the iterator's bounds; nil is none.
	lower, upper []byte
	blockSize    int
	effort       Effort
	// unlistedWrites is set when a memtable may hold writes that the cell does not count.
	unlistedWrites bool
}

// deadShare is the garbage in the cell's raw bytes, from 0 to 1.
func (e *garbageEstimator) deadShare(ctx context.Context, db DB) (float64, error) {
	total, a := max(e.raw(), 1), e.above
	own := ownDeadSize(e.bottom) / total
	shown := min(own+(e.guessDead(a.tombstones)+a.tombstones*TrailerSize)/total, 1)
	alone := !e.hasAbove() || e.bottom == nil && a.sources == 1 && !a.ownGarbage && !a.rangeDeletes
	switch {
	case alone && !e.unlistedWrites:
		return own, nil
	// Too few writes, even if each replaced a whole block.
	case !e.likelyWorthRewriting() && own+a.entries*float64(e.blockSize)/total < store.WorthRewriting:
		return shown, nil
	case e.effort == PropertiesOnly, e.effort == ScanUntilDecided && shown >= certainShare:
		return shown, nil
	}
	share, err := e.scan(ctx, db)
	return max(share, own), err
}

// likelyWorthRewriting reports whether the writes above could well kill enough to matter.
func (e *garbageEstimator) likelyWorthRewriting() bool {
	if e.bottom == nil || e.unlistedWrites || e.above.rangeDeletes {
		return true
	}
	// Values that overfill their blocks include huge values, of which a few are enough.
	b := e.bottom
	huge := b.ValueSize > b.DataBlocks*int64(e.blockSize)
	return huge || max(e.guessDead(e.above.entries), e.above.raw) >= scanShare*e.raw()
}

func (e *garbageEstimator) scan(ctx context.Context, db DB) (share float64, err error) {
	iter, err := db.NewIterator(false)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()
	iter.SetBounds(e.lower, e.upper)

	total, sampling := e.raw(), !e.likelyWorthRewriting()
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
		case e.effort == ScanUntilDecided && dead >= store.WorthRewriting*total:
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

// hasOwnGarbage reports whether a table holds enough garbage of its own to be rewritten.
func hasOwnGarbage(t Table, mode store.Mode) bool {
	dead := t.Tombstones + t.Pinned
	switch {
	case t.SharedGarbage > 0, t.RangeDeletes > 0, mode == store.Optimize && dead > 0:
		return true
	case dead+t.RangeKeyDeletes == 0:
		return false
	}
	// A leftover of tamp's own marker is one range key delete, and no reason.
	return float64(dead+t.RangeKeyDeletes) >= store.WorthRewriting*float64(t.Entries) ||
		ownDeadSize(&t) >= store.WorthRewriting*float64(t.RawSize)
}
