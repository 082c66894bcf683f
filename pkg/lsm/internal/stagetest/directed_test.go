package stagetest

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/store"
)

var (
	wholeStore = store.StageRequest{Budget: store.Budget{Share: 1}}
	oldest     = owners[0]
	newest     = owners[len(owners)-1]
)

// in returns the owner with a directory of its own, and tables that hold all slots.
func (o owner) in(t *testing.T) owner {
	o.Root = t.TempDir()
	o.TableSize = 1 << 20
	return o
}

// each runs a test for each of the owners, in parallel.
func each(t *testing.T, owners []owner, test func(*testing.T, owner)) {
	t.Helper()
	for _, o := range owners {
		t.Run(o.name(), func(t *testing.T) {
			t.Parallel()
			test(t, o.in(t))
		})
	}
}

// script writes to an open store in the test's own process, and ends the test at an error.
type script struct {
	t *testing.T
	db
}

// use opens the store for the length of a call.
func (o owner) use(t *testing.T, use func(script)) {
	t.Helper()
	d := testutil.Value(o.open())(t)
	defer func() { testutil.Must(t, d.Close()) }()
	use(script{t, d})
}

// sets returns a write for each slot from first up to end. The values do not compress.
func sets(first, end, valueSize int) (writes []write) {
	random := rand.NewChaCha8([32]byte{byte(first), byte(end)})
	for slot := first; slot < end; slot++ {
		value := make([]byte, valueSize)
		_, _ = random.Read(value) // It never fails.
		writes = append(writes, write{kind: set, key: key(slot), value: value})
	}
	return writes
}

// deletes returns a delete for every other slot from first up to end.
func deletes(first, end int) (writes []write) {
	for slot := first; slot < end; slot += 2 {
		writes = append(writes, write{kind: plainDelete, key: key(slot)})
	}
	return writes
}

// flush puts the writes into a table in level 0.
func (s script) flush(writes ...write) {
	s.t.Helper()
	for _, w := range writes {
		testutil.Must(s.t, s.write(w))
	}
	testutil.Must(s.t, s.Flush())
}

// fill sets every slot, in the bottom level.
func (s script) fill() {
	s.t.Helper()
	s.flush(sets(0, slots, 100)...)
	testutil.Must(s.t, s.compact(allKeys))
}

// bloat fills the store, and deletes half of it in level 0.
func (s script) bloat() {
	s.t.Helper()
	s.fill()
	s.flush(deletes(0, slots)...)
}

// stage stages the whole store, and fails unless that finds work.
func (o owner) stage(t *testing.T) store.Staging {
	t.Helper()
	staged := testutil.Value(lsm.Closed(o.dir()).Stage(t.Context(), wholeStore))(t)
	if staged.Tables == 0 {
		t.Fatalf("staged %+v, want at least one table", staged)
	}
	return staged
}

// wantApplied applies and compares, and fails unless all that was staged is swapped in.
func (o owner) wantApplied(t *testing.T, staged store.Staging) outcome {
	t.Helper()
	applied := o.applyAndCompare(t, 1)
	if applied.Tables != staged.Tables {
		t.Fatalf("applied %+v, want all %d staged tables", applied.Staging, staged.Tables)
	}
	return applied
}

// wantStale applies and compares, and fails unless the work is stale for a reason with these words.
func (o owner) wantStale(t *testing.T, words string) {
	t.Helper()
	if applied := o.applyAndCompare(t, 1); applied.Tables != 0 || !strings.Contains(applied.Stale, words) {
		t.Fatalf("applied %+v, want nothing, for a reason with %q", applied.Staging, words)
	}
}

// wantRefused fails unless staging is refused with these words.
func (o owner) wantRefused(t *testing.T, words string) {
	t.Helper()
	staged, err := lsm.Closed(o.dir()).Stage(t.Context(), wholeStore)
	if err == nil {
		o.applyAndCompare(t, 1) // This shows the harm, if there is any.
	}
	if store.CodeOf(err) != store.CodeUnsupported || !strings.Contains(err.Error(), words) {
		t.Fatalf("staged %+v with the error %v, want a refusal with %q", staged, err, words)
	}
}
