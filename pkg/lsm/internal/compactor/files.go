package compactor

import (
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// ShareOutFiles adds the dead parts of shared files to the sizes of the virtual tables
// that keep those files alive. It also marks the tables whose files are linked.
func ShareOutFiles(tables []Table, files []pebbledir.File) {
	used := map[uint64]int64{}
	for _, t := range tables {
		if t.virtual() {
			used[t.File] += t.Size
		}
	}
	dead := map[uint64]float64{}
	linked := map[uint64]bool{}
	for _, f := range files {
		if f.Kind == pebbledir.TableFile && f.Linked {
			linked[f.Number] = true
		}
		if f.Kind == pebbledir.TableFile && used[f.Number] > 0 {
			dead[f.Number] = float64(f.Size)/float64(used[f.Number]) - 1
		}
	}
	for i, t := range tables {
		tables[i].Linked = linked[t.File]
		if share := dead[t.File]; share >= store.WorthRewriting {
			tables[i].SharedGarbage += int64(float64(t.Size) * share)
			tables[i].Size += int64(float64(t.Size) * share)
		}
	}
}

// MayRefuse reports whether a write of n bytes to a compaction's file may be failed on
// purpose. Pebble v2.1.7 panics when the last write of a blob file fails, and any that
// fits its buffer could be the last. The table beside the blob file ends the compaction.
func MayRefuse(kind pebbledir.Kind, n int) bool {
	const pebblesBuffer = 4096
	return kind != pebbledir.BlobFile || n > pebblesBuffer
}
