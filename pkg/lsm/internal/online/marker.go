package online

import (
	"fmt"
	"slices"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// noOpSuffix is that of a range key which nobody sets. Unsetting it changes
// no content, whatever the owner writes meanwhile, yet Pebble must merge that
// write with the table under it.
const noOpSuffix = "\x00tamp-rewrite-8d5c1f0e6b7a4293"

// WhyNoForce is DB.WhyNoForce for a database that can hold range keys.
func WhyNoForce(comparer string, split func([]byte) int, collectors int, tables []compactor.Table) string {
	const why = "Pebble rewrites a bottom table only after a write into it, and tamp knows no harmless one under "
	switch {
	case comparer != compactor.Bytewise || slices.ContainsFunc(tables, func(t compactor.Table) bool { return !allowsNoOp(split, t.Start) }):
		return why + fmt.Sprintf("the comparer %q", comparer)
	case collectors > 0: // one that rejected the marker would fail every flush from then on
		return why + "the owner's block property collectors"
	}
	return ""
}

// allowsNoOp reports whether a marker's bounds have no suffix, as Pebble requires.
func allowsNoOp(split func([]byte) int, key []byte) bool {
	return split(key) == len(key) && split(successor(key)) == len(key)+1
}

func successor(key []byte) []byte { return append(slices.Clip(key), 0) }

// Batch is either version's *pebble.Batch, whose write options are O.
type Batch[O any] interface {
	RangeKeyUnset(start, end, suffix []byte, _ *O) error
}

// Fill adds a marker at each key to a batch.
func Fill[O any](batch Batch[O], split func([]byte) int, keys [][]byte) error {
	for _, key := range keys {
		if !allowsNoOp(split, key) {
			return store.Errorf(store.CodeUnsupported, "the comparer has the default one's name, but splits some keys; run again, which skips what needs a marker")
		}
		if err := batch.RangeKeyUnset(key, successor(key), []byte(noOpSuffix), nil); err != nil {
			return err
		}
	}
	return nil
}
