package lsm_test

import (
	"context"
	"testing"
	"time"

	v2 "github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/pkg/store"
)

// Pebble panics when the last write of a blob file fails. The smaller store's has only that one.
func TestACancelSparesTheLastWriteOfABlobFile(t *testing.T) {
	o := newOwner
	o.prepared = true
	o.v2 = func(options *v2.Options) {
		options.Experimental.ValueSeparationPolicy = func() v2.ValueSeparationPolicy {
			return v2.ValueSeparationPolicy{Enabled: true, MinimumSize: 50, MaxBlobReferenceDepth: 1}
		}
	}
	cancelled := func(s store.Store) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := s.Compact(ctx, store.Request{Mode: store.Optimize, Rate: 10, OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseCompact {
				time.AfterFunc(100*time.Millisecond, cancel) // by when the step waits for its rate
			}
		}})
		if store.CodeOf(err) != store.CodeCancelled {
			t.Errorf("got %v", err)
		}
	}
	for _, keys := range []int{5, 500} {
		dir := t.TempDir()
		d := o.open(t, dir)
		for range 3 {
			d.fill(keys)
			d.flush()
		}
		content := d.content(nil)
		cancelled(d.shard())
		d.close()
		cancelled(o.closed(dir))
		if o.content(t, dir) != content {
			t.Errorf("the content of %d keys changed", keys)
		}
	}
}
