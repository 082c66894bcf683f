package stagetest

import (
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	vfsv2 "github.com/cockroachdb/pebble/v2/vfs"
	vfsv1 "github.com/cockroachdb/pebble/vfs"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
)

// gate keeps an owner from making tables while it is locked, so that no flush ends.
type gate struct{ sync.RWMutex }

func (g *gate) pass(name string) {
	if strings.HasSuffix(name, ".sst") {
		g.RLock()
		defer g.RUnlock()
	}
}

type gatedV1 struct {
	vfsv1.FS
	gate *gate
}

func (f gatedV1) Create(name string) (vfsv1.File, error) {
	f.gate.pass(name)
	return f.FS.Create(name)
}

type gatedV2 struct {
	vfsv2.FS
	gate *gate
}

func (f gatedV2) Create(name string, category vfsv2.DiskWriteCategory) (vfsv2.File, error) {
	f.gate.pass(name)
	return f.FS.Create(name, category)
}

func TestAnIngestedTableThatOnlyALogNamesSurvives(t *testing.T) {
	t.Parallel()
	each(t, owners[1:], func(t *testing.T, o owner) {
		var flushes gate
		o.tuneV1 = func(options *v1.Options) { options.FS = gatedV1{vfsv1.Default, &flushes} }
		o.tuneV2 = func(options *v2.Options) { options.FS = gatedV2{vfsv2.Default, &flushes} }
		var crashed string
		o.use(t, func(s script) {
			s.bloat()
			flushes.Lock()
			defer flushes.Unlock()
			// A table that overlaps the memtable waits behind it for a flush.
			testutil.Must(t, s.write(sets(5, 6, 10)[0]), s.ingest(sets(0, 30, 50), nil))
			crashed = o.backup(t)
		})
		o.restore(t, crashed)
		next := o.version(t).NextFile
		unlisted := func(f pebbledir.File) bool { return f.Kind == pebbledir.TableFile && f.Number == next }
		if files := testutil.Value(pebbledir.List(o.dir()))(t); !slices.ContainsFunc(files, unlisted) {
			t.Fatalf("the store has the files %+v, want a table with the MANIFEST's next number, %d", files, next)
		}
		o.wantApplied(t, o.stage(t))
		o.use(t, func(s script) {
			if found := testutil.Value(s.firstIn(allKeys))(t); !slices.Equal(found, key(0)) {
				t.Errorf("the first key is %s, want %s from the ingested table", found, key(0))
			}
		})
	})
}

// An excise takes sequence numbers that no log shows. Its record in the MANIFEST has them after
// its backings.
func TestWorkIsAppliedWhenTheLastRecordIsAnExcise(t *testing.T) {
	t.Parallel()
	each(t, []owner{{Library: 1, Format: formatExcise}, newest}, func(t *testing.T, o owner) {
		o.use(t, func(s script) {
			s.fill()
			s.shadow()
			testutil.Must(t, s.ingest(sets(101, 102, 10), &span{key(100), key(120)}))
			testutil.Must(t, s.write(sets(5, 6, 10)[0]))
		})
		o.wantApplied(t, o.stage(t))
	})
}
