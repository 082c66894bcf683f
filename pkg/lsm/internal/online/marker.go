package online

import (
	"fmt"
	"slices"

	"github.com/tamp/tamp/pkg/lsm/internal/engine"
	"github.com/tamp/tamp/pkg/store"
)

// markerSuffix is that of a range key which nobody sets. Unsetting it changes
// no content, whatever the owner writes meanwhile, yet Pebble must merge that
// write with the table under it.
const markerSuffix = "\x00tamp-rewrite-8d5c1f0e6b7a4293"

// WhyNoMarkers is DB.NoMarkers for a database that can hold range keys.
func WhyNoMarkers(comparer string, split func([]byte) int) string {
	const probe = "key@1\x00\x01"
	if comparer == engine.Bytewise && split([]byte(probe)) == len(probe) {
		return ""
	}
	return fmt.Sprintf("Pebble rewrites a bottom table only after a write into it, and tamp knows no harmless one under the comparer %q", comparer)
}

// Batch is either version's *pebble.Batch, whose write options are O.
type Batch[O any] interface {
	RangeKeyUnset(start, end, suffix []byte, _ *O) error
}

// Fill adds a marker at each key to a batch.
func Fill[O any](batch Batch[O], split func([]byte) int, keys [][]byte) error {
	for _, key := range keys {
		next := append(slices.Clip(key), 0)
		if split(key) != len(key) || split(next) != len(next) { // Pebble forbids such bounds
			return store.Errorf(store.CodeUnsupported, "the comparer has the default one's name but splits keys; give it a name of its own")
		}
		if err := batch.RangeKeyUnset(key, next, []byte(markerSuffix), nil); err != nil {
			return err
		}
	}
	return nil
}
