package stagetest

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

// describe lists the tables of a closed store as its owner's library sees them, and its content.
func (o owner) describe(t *testing.T) (lines []string) {
	t.Helper()
	o.use(t, func(s script) {
		switch d := s.db.(type) {
		case dbV1:
			for level, tables := range testutil.Value(d.SSTables())(t) {
				for _, table := range tables {
					lines = append(lines, fmt.Sprint(level, table.TableInfo, table.Virtual, table.BackingSSTNum))
				}
			}
		case dbV2:
			lines = append(lines, d.DebugString())
		}
		lines = append(lines, testutil.Value(s.list())(t)...)
	})
	return lines
}

func TestTheManifestOfAnUnchangedVersionOpensAsTheSameStore(t *testing.T) {
	t.Parallel()
	each(t, owners, func(t *testing.T, o owner) {
		o.TableSize = 2 << 10
		o.Blobs = o.Format >= formatBlobs
		w := workload{owner: o, db: testutil.Value(o.open())(t)}
		testutil.Must(t, w.run(1, 1000))
		s := script{t, w.db}
		s.fill()
		testutil.Must(t, w.run(2, 300))
		s.flush(sets(0, 100, blobValueSize)...)
		if o.Format >= formatExcise {
			testutil.Must(t, w.excise(50))
		}
		// This key bounds a table at both ends, so the record fills more than two blocks.
		s.flush(write{kind: set, key: bytes.Repeat([]byte("z"), 40<<10)})
		testutil.Must(t, w.close())
		version := o.version(t)
		if o.Blobs && len(version.Blobs) == 0 || o.Format >= formatExcise && len(version.Backings) == 0 {
			t.Fatalf("there are %d blob files and %d backings, want some of each that the format allows", len(version.Blobs), len(version.Backings))
		}

		for library := 1; library <= 2; library++ {
			if library == 1 && o.Format > 16 || library == 2 && o.Format < 13 {
				continue
			}
			o.Library = library
			original := o.backup(t)
			want := o.describe(t)
			o.restore(t, original)
			original = o.backup(t)
			testutil.Must(t, os.WriteFile(o.manifestPath(t), version.Manifest(), 0o644))
			wantSame(t, fmt.Sprintf("for Pebble v%d with the new MANIFEST", library), o.describe(t), want)
			o.restore(t, original)
		}
	})
}
