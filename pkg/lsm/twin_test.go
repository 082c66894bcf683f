package lsm_test

import (
	"bytes"
	"io"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	vfsv1 "github.com/cockroachdb/pebble/vfs"
	"pgregory.net/rapid"

	"github.com/tamp/tamp/pkg/store"
)

// TestOnlineJobsAgainstATwin makes tables of a few keys each, so that every kind
// of write meets the edges of cells and steps.
func TestOnlineJobsAgainstATwin(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		o := rapid.SampledFrom(everyOwner).Draw(r, "owner")
		o.prepared = rapid.Bool().Draw(r, "prepared")
		blobs := o.format == 24 && rapid.Bool().Draw(r, "blobs")
		base := rapid.SampledFrom([]int64{1, 1 << 20}).Draw(r, "base")
		o.v1 = func(options *v1.Options) {
			options.FS = vfsv1.NewMem()
			options.LBaseMaxBytes = base
			options.Levels[0].TargetFileSize = 1
		}
		o.v2 = func(options *v2.Options) {
			options.FS = vfs.NewMem()
			options.LBaseMaxBytes = base
			options.TargetFileSizes[0] = 1
			if blobs {
				separateValues(options)
			}
		}
		d := o.open(r, "db")
		twin := o.open(r, "db")
		defer d.close()
		defer twin.close()
		var snapshots [][2]io.Closer
		release := func() {
			for _, pair := range snapshots {
				_ = pair[0].Close()
				_ = pair[1].Close()
			}
			snapshots = nil
		}
		defer release()

		keys := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 'a', 'b'}), 1, 3)
		for _, op := range rapid.SliceOfN(rapid.IntRange(0, 13), 5, 50).Draw(r, "ops") {
			a := keys.Draw(r, "a")
			b := keys.Draw(r, "b")
			switch op {
			case 0:
				d.flush()
			case 1:
				snapshots = append(snapshots, [2]io.Closer{d.snapshot(), twin.snapshot()})
			case 2:
				release()
			case 3, 4:
				mode := rapid.SampledFrom([]store.Mode{store.Reclaim, store.Optimize, store.Migrate}).Draw(r, "mode")
				d.tamp(store.Request{Mode: mode, Verify: op == 4})
				for _, pair := range snapshots {
					if d.content(pair[0]) != twin.content(pair[1]) {
						r.Fatalf("a snapshot changed")
					}
				}
			default:
				d.applyWrite(op, a, b, o.format >= 8)
				twin.applyWrite(op, a, b, o.format >= 8)
			}
		}
		if got, want := d.listing(), twin.listing(); got != want {
			r.Fatalf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func (d db) applyWrite(op int, a, b []byte, rangeKeys bool) {
	switch ordered := bytes.Compare(a, b) < 0; {
	case op == 5:
		d.delete(a)
	case op == 6:
		d.merge(a, b)
	case op == 7 && ordered:
		d.deleteRange(a, b)
	case op == 8 && ordered && rangeKeys:
		d.setRange(a, b, b[:1])
	case op == 9 && ordered && rangeKeys:
		d.do(func(p *v1.DB) error { return p.RangeKeyDelete(a, b, nil) }, func(p *v2.DB) error { return p.RangeKeyDelete(a, b, nil) })
	default:
		d.set(a, b)
	}
}
