package stagetest

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
)

func TestTombstonesStayWhenTheOwnerHasChangedTheTableUnderThem(t *testing.T) {
	t.Parallel()
	o := newest.in(t)
	o.use(t, func(s script) {
		s.fill()
		s.flush(deletes(0, 100)...)
	})
	if work := o.stage(t); work.Tables != 2 {
		t.Fatalf("staged %+v, want both tables", work)
	}
	o.use(t, func(s script) { testutil.Must(t, s.ingest(sets(200, 201, 10), &span{key(200), key(210)})) })
	o.wantStale(t, "replaced the tables")
}

func TestTombstonesStayOverAReplacementMadeBeforeThem(t *testing.T) {
	t.Parallel()
	each(t, []owner{oldest, newest}, func(t *testing.T, o owner) {
		o.use(t, script.bloat)
		first := o.stage(t)
		o.use(t, func(s script) { s.flush(deletes(1, 100)...) })
		o.stage(t)
		o.wantApplied(t, first)
	})
}

// once is a key that a comparison removes with a single delete, if it is present.
var once = singleKeys(5).start

// setOnce returns a write of the key once.
func setOnce(valueSize int) write {
	return write{kind: set, key: once, value: sets(0, 1, valueSize)[0].value}
}

// spare returns writes outside the slots. Repeating them makes a table worth replacing.
func spare() []write { return sets(slots, slots+40, 100) }

func TestAHiddenTombstoneStaysForALaterSingleDelete(t *testing.T) {
	t.Parallel()
	each(t, owners[1:], func(t *testing.T, o owner) {
		o.use(t, func(s script) {
			s.flush(append(sets(0, slots, 100), setOnce(10))...)
			s.flush(append(spare(), write{kind: plainDelete, key: once})...)
			s.flush(append(spare(), setOnce(11))...)
		})
		o.wantApplied(t, o.stage(t))
	})
}

// hideSetWithDelete writes four tables. The first two have a value of the key once, of the given size.
// The third has a SETWITHDEL, and the last a single delete, which alone would cancel only one value.
func (s script) hideSetWithDelete(valueSize int) {
	s.t.Helper()
	s.flush(append(sets(0, 100, 100), setOnce(valueSize))...)
	s.flush(append(sets(100, 200, 100), setOnce(valueSize))...)
	s.flush(append(spare(), write{kind: plainDelete, key: once}, setOnce(10))...)
	s.flush(append(spare(), write{kind: singleDelete, key: once})...)
}

func TestADeadSetWithDeleteStillDeletes(t *testing.T) {
	t.Parallel()
	each(t, owners[1:], func(t *testing.T, o owner) {
		o.use(t, func(s script) { s.hideSetWithDelete(10) })
		o.wantApplied(t, o.stage(t))
	})
}

func TestADeadSetWithDeleteGoesOnlyWithTheValuesUnderIt(t *testing.T) {
	t.Parallel()
	each(t, owners[1:], func(t *testing.T, o owner) {
		o.use(t, func(s script) { s.hideSetWithDelete(5000) })
		o.stage(t)
		for _, number := range slices.Sorted(maps.Keys(o.version(t).Tables))[:2] {
			testutil.Must(t, os.Remove(staged.In(o.dir()).TablePath(number)))
		}
		o.wantStale(t, "missing or damaged")
	})
}
