package online

import (
	"fmt"
	"slices"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// noOpSuffix is the suffix of a range key that nobody sets. Unsetting that key changes no
// content, whatever the owner writes meanwhile, yet Pebble must merge the write with the
// table under it.
const noOpSuffix = "\x00tamp-rewrite-8d5c1f0e6b7a4293"

// WhyNoForce implements DB.WhyNoForce for a database that can hold range keys.
func WhyNoForce(comparer string, split func([]byte) int, collectors int, tables []compactor.Table) string {
	const why = "Pebble rewrites a bottom table only after a write into it, and tamp knows no harmless one under "
	switch {
	case comparer != compactor.Bytewise || slices.ContainsFunc(tables, func(t compactor.Table) bool { return !allowsNoOp(split, t.Start) }):
		return why + fmt.Sprintf("the comparer %q", comparer)
	case collectors > 0: // one that rejected the write would fail every flush from then on
		return why + "the owner's block property collectors"
	}
	return ""
}

// allowsNoOp reports whether the bounds of a no-op write at key have no suffix, as Pebble
// requires of a range key.
func allowsNoOp(split func([]byte) int, key []byte) bool {
	return split(key) == len(key) && split(compactor.Successor(key)) == len(key)+1
}

// Batch is either version's *pebble.Batch, whose write options are O.
type Batch[O any] interface {
	RangeKeyUnset(start, end, suffix []byte, _ *O) error
}

// Fill adds a no-op write at each key to a batch.
func Fill[O any](batch Batch[O], split func([]byte) int, keys [][]byte) error {
	for _, key := range keys {
		if !allowsNoOp(split, key) {
			return store.Errorf(store.CodeUnsupported, "the comparer has the default one's name, but splits some keys; run again, which skips what needs a no-op write")
		}
		if err := batch.RangeKeyUnset(key, compactor.Successor(key), []byte(noOpSuffix), nil); err != nil {
			return err
		}
	}
	return nil
}
