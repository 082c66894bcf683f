package mergetree_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

var seeds = flag.Uint64("seeds", 120, "how many random trees to try")

// model applies random operations to a tree and to a map, and compares the two.
type model struct {
	*rig
	random  *rand.Rand
	options map[string]string
	// states are the map after each batch. A batch's position is its index.
	states []state
	// durable is the position of the last commit that succeeded.
	durable int
	writes  int64
	// replica is the changelog, replayed up to cursor.
	replica content
	cursor  uint64
}

type state map[string]entry

type entry struct {
	value string
	order int64
	gone  bool
}

func (s state) content() content {
	all := content{}
	for key, e := range s {
		if !e.gone {
			all[key] = e.value
		}
	}
	return all
}

func randomOptions(random *rand.Rand) string {
	one := func(choices ...string) string { return " " + choices[random.IntN(len(choices))] }
	const dedup = " changelog-producer.row-deduplicate=true"
	kind := one("", "changelog-producer=input", "force-lookup=true", "deletion-vectors.enabled=true",
		"changelog-producer=lookup", "changelog-producer=lookup"+dedup, "changelog-producer=lookup deletion-vectors.enabled=true",
		"changelog-producer=full-compaction", "changelog-producer=full-compaction full-compaction.delta-commits=3"+dedup,
		"changelog-producer=full-compaction force-lookup=true full-compaction.delta-commits=5",
		"merge-engine=first-row ignore-delete=true", "merge-engine=first-row ignore-delete=true changelog-producer=lookup")
	if !strings.Contains(kind, "first-row") {
		kind += one("", "", "sequence.field=S")
	}
	return kind + fmt.Sprint(" num-sorted-run.compaction-trigger=", 1+random.IntN(5), " num-levels=", 2+random.IntN(5)) +
		one("", "lookup-compact=gentle") + one("", "lookup-wait=false") + one("", "compaction.force-up-level-0=true") +
		one("", "compaction.max-size-amplification-percent=100000") + one("", "write-buffer-size=1kb", "write-buffer-size=4kb") +
		one("", "target-file-size=1kb", "target-file-size=1kb compaction.small-file-ratio=0.1")
}

func TestATreeEqualsAMapAndItsChangelog(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			options := randomOptions(random)
			t.Log(options)
			w := &model{rig: newRig(t, options), random: random, options: optionsOf(options), states: []state{{}}, replica: content{}}
			w.config.Layout.BlockSize = 256
			w.config.FollowFlushes = true
			w.reopen()
			for range 80 {
				w.step()
			}
			testutil.Must(w.t, w.Sync(ctx))
			testutil.Must(w.t, w.Writer.Compact(ctx, true))
			testutil.Must(w.t, w.Sync(ctx))
			w.wantOnly(w.commit(math.MaxInt64))
			w.follow()
			w.check()
			if w.replays() {
				w.want("the replayed changelog", w.replica, w.content())
			}
		})
	}
}

func (w *model) now() state { return w.states[len(w.states)-1] }

// replays reports whether replaying the changelog must give the table. The producers input
// and none also log rows that lose the merge, so they qualify only if the newest row wins.
func (w *model) replays() bool {
	producer := w.options["changelog-producer"]
	return producer == "lookup" || producer == "full-compaction" || w.options["sequence.field"] == "" && w.options["merge-engine"] == ""
}

func (w *model) step() {
	switch n := w.random.IntN(20); {
	case n < 13:
		testutil.Must(w.t, w.change())
	case n < 15:
		w.check()
	case n < 17:
		w.follow()
	case n < 18:
		w.reopen()
		w.recover()
	default:
		w.injectFault(n == 18)
	}
}

func (w *model) change() (err error) {
	switch n := w.random.IntN(24); {
	case n < 12:
		return w.write()
	case n < 17:
		return w.Flush(ctx)
	case n < 18:
		err = w.Writer.Compact(ctx, w.random.IntN(2) == 0)
		if errors.Is(err, store.CodeBusy) {
			return nil
		}
	case n < 19:
		return w.Sync(ctx)
	case n < 23:
		_, err = w.Commit(ctx, w.random.Int64N(100))
		if err == nil {
			w.durable = len(w.states) - 1
		}
	default:
		codecs := []store.Compression{store.Zstd, store.MinLZ, store.Snappy, store.NoCompression}
		mode := []store.Mode{store.Reclaim, store.Optimize, store.Migrate}[w.random.IntN(3)]
		_, err = w.Tree.Compact(ctx, store.Request{Mode: mode, Verify: true, Layout: store.Layout{Compression: codecs[w.random.IntN(4)]}})
	}
	return err
}

func (w *model) write() error {
	next := maps.Clone(w.now())
	rows := []row.Row{}
	from := w.random.IntN(300)
	width := 1 + w.random.IntN(100)
	for range 1 + w.random.IntN(60) {
		w.writes++
		r := put(fmt.Sprintf("a long key %03d", from+w.random.IntN(width)), "")
		old, known := next[string(r.Key)]
		e := entry{order: w.writes}
		if w.random.IntN(4) == 0 {
			r.Kind = row.Kind(w.random.IntN(4))
		}
		e.gone = r.Kind.Retracts()
		if w.options["sequence.field"] == "" {
			e.value = doc(w.random.Int64N(3))
		} else {
			// Late rows and ties, but never one behind a delete, which may have been dropped.
			e.order = old.order + w.random.Int64N(5) - 2
			if old.gone {
				e.order = max(e.order, old.order)
			}
			e.value = doc(e.order, w.writes)
		}
		r.Value = []byte(e.value)
		rows = append(rows, r)
		if first := w.options["merge-engine"] != ""; first && !known && !e.gone || !first && (!known || e.order >= old.order) {
			next[string(r.Key)] = e
		}
	}
	err := w.WriteAt(ctx, uint64(len(w.states)), rows...)
	if err == nil {
		w.states = append(w.states, next)
	}
	return err
}

func (w *model) check() {
	want := w.now().content()
	w.want("the scan", w.content(), want)
	lower := fmt.Sprintf("a long key %03d", w.random.IntN(300))
	upper := fmt.Sprintf("a long key %03d", w.random.IntN(400))
	maps.DeleteFunc(want, func(key, _ string) bool { return key < lower || key >= upper })
	w.want("the range", w.collect(w.Scan(ctx, []byte(lower), []byte(upper))), want)
	for key, e := range w.now() {
		value, found, err := w.Get([]byte(key))
		testutil.Must(w.t, err)
		if found == e.gone || found && string(value) != e.value {
			w.t.Fatalf("%s is %q, %v; want %+v", key, value, found, e)
		}
	}
}

// follow replays the changelog strictly, and compares it with where a new reader would start.
func (w *model) follow() {
	c := w.committed()
	defer c.Close()
	exact := w.options["changelog-producer"] == "lookup" || w.options["changelog-producer"] == "full-compaction"
	for change, err := range c.Changelog(ctx, w.cursor) {
		testutil.Must(w.t, err)
		key := string(change.Key)
		old, there := w.replica[key]
		if change.Position != w.cursor || exact && (there != change.Kind.Retracts() || there && old != string(change.Value)) {
			w.t.Fatalf("at position %d got %+v, want a change that follows from %q", w.cursor, change, old)
		}
		w.replica[key] = string(change.Value)
		if change.Kind.Retracts() {
			delete(w.replica, key)
		}
		w.cursor++
	}
	if w.replays() {
		w.want("the base", w.collect(c.Base(ctx, nil)), w.replica)
	}
	w.want("the commit", w.collect(c.Scan(ctx, nil, nil)), w.states[c.Snapshot.Position()].content())
	w.TrimChangelog(w.cursor)
}

// injectFault cuts the power, or fails one operation, at a random point of the next changes.
func (w *model) injectFault(crash bool) {
	var left atomic.Int64
	var crashedDisk atomic.Pointer[vfs.MemFS]
	left.Store(w.random.Int64N(60))
	survival := vfs.CrashCloneCfg{UnsyncedDataPercent: w.random.IntN(2) * 50, RNG: rand.New(rand.NewPCG(w.random.Uint64(), 0))}
	disk := w.disk
	w.fault.Store(new(func(op errorfs.Op) error {
		switch n := left.Add(-1); {
		case op.Kind == errorfs.OpRemove && !crash: // which would only leave a file behind
		case n == 0 && crash:
			crashedDisk.Store(disk.CrashClone(survival))
		case n == 0:
			return errorfs.ErrInjected
		}
		return nil
	}))
	durableBefore := w.durable
	for i := 0; i < 6 && left.Load() > 0; i++ {
		durableBefore = w.durable
		if err := w.change(); !errors.Is(err, errorfs.ErrInjected) {
			testutil.Must(w.t, err)
		}
	}
	if err := w.Sync(ctx); !errors.Is(err, errorfs.ErrInjected) {
		testutil.Must(w.t, err)
	}
	w.fault.Store(nil)
	if crashedDisk.Load() != nil {
		testutil.Must(w.t, w.Close())
		w.disk = crashedDisk.Load()
		w.durable = durableBefore
		w.open()
		w.recover()
	}
	w.check()
}

// recover goes back to the state that a reopened tree says it has.
func (w *model) recover() {
	c := w.committed()
	defer c.Close()
	position := int(c.Snapshot.Position())
	if position < w.durable {
		w.t.Fatalf("the tree is at %d, want at least %d, which was committed", position, w.durable)
	}
	w.states = w.states[:position+1]
	w.durable = position
	w.wantOnly(c.Snapshot)
	w.check()
}

func FuzzSnapshot(f *testing.F) {
	r := newRig(f, "deletion-vectors.enabled=true changelog-producer=lookup")
	r.flush(span(0, 100, 0)...)
	r.flush(del("key000001"))
	data, _ := r.commit(1).MarshalBinary()
	f.Add(data[:len(data)-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		var s mergetree.Snapshot
		if s.UnmarshalBinary(withChecksum(body)) != nil {
			return
		}
		tree, err := mergetree.Restore(dir, s, mergetree.Config{FS: r.disk.CrashClone(vfs.CrashCloneCfg{})})
		if err != nil {
			return
		}
		for _, err := range tree.Scan(ctx, nil, nil) {
			if err != nil && store.CodeOf(err) != store.CodeDamaged {
				t.Errorf("got %v, want no error or a damaged file", err)
			}
		}
		_ = tree.Close()
	})
}
