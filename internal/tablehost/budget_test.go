package tablehost

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

const (
	testLimit = 2 << 20
	testBatch = 4 << 10
)

// newTermsWithBudget makes terms that share a budget. They have real trees, and no NATS.
func newTermsWithBudget(t *testing.T, count int) []*term {
	t.Helper()
	s := &session{budget: budget{limit: testLimit}, buckets: map[catalog.Bucket]*bucket{}}
	all := make([]*term, count)
	for i := range all {
		tree := testutil.Value(mergetree.Open(t.TempDir(), mergetree.Config{}))(t)
		b := &bucket{session: s, table: messages.Table{CreateTableRequest: messages.CreateTableRequest{Buckets: 1}}}
		b.want(b.table, catalog.Partition{})
		each := &term{session: s, bucket: b, tree: tree, ctx: t.Context(), commitNow: wait.NewSignal()}
		each.definition = testutil.Value(catalog.Define(b.table))(t)
		each.flushNow = wait.NewSignal()
		each.users.Go(func() { _ = each.flushOnRequest() })
		t.Cleanup(func() { each.users.Wait(); _ = tree.Close() })
		all[i], b.term, s.buckets[catalog.Bucket{Index: i}] = each, each, b
	}
	return all
}

func (t *term) addBatch(n int) error {
	value := `"` + strings.Repeat("x", testBatch-64) + `"`
	_, err := t.apply(catalog.Batch{}.Add(row.Row{Key: fmt.Append(nil, n), Value: []byte(value)}), uint64(n+1), nil)
	return err
}

// fill writes four times the limit to some of the terms, and checks the buffers of all.
func fill(t *testing.T, writers, all []*term) {
	t.Helper()
	for n := range 4 * testLimit / testBatch {
		testutil.Must(t, writers[n%len(writers)].addBatch(n))
		var total int64
		for _, each := range all {
			total += each.tree.Writer().Buffered()
		}
		if most := int64(testLimit*5/4 + testLimit/32); total > most {
			t.Fatalf("the buffers hold %d bytes, want at most %d", total, most)
		}
	}
}

func TestBuffersStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	all := newTermsWithBudget(t, 32)
	fill(t, all, all)
	fill(t, all[:1], all)
}

func TestABucketThatCannotFlushHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	all := newTermsWithBudget(t, 2)
	stuck := all[0]
	compacting := make(chan struct{})
	resume := make(chan struct{})
	defer close(resume)
	testutil.Must(t, stuck.addBatch(0))
	hold := sync.OnceFunc(func() { close(compacting); <-resume })
	stuck.users.Go(func() {
		_, _ = stuck.tree.Compact(t.Context(), store.Request{Mode: store.Migrate, Layout: store.Layout{Compression: store.Zstd}, OnProgress: func(p store.Progress) {
			if p.Phase != store.PhaseFlush {
				hold()
			}
		}})
	})
	<-compacting
	stuck.users.Go(func() { _ = stuck.tree.Writer().Sync(t.Context()) }) // as a commit under lookup does
	for waiting := false; !waiting; {
		brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		waiting = stuck.tree.Writer().Flush(brief) != nil
		cancel()
	}
	full := make(chan struct{})
	stuck.users.Go(func() {
		reached := sync.OnceFunc(func() { close(full) })
		for n := 0; n < 4*testLimit/testBatch && stuck.addBatch(n) == nil; n++ {
			if stuck.tree.Writer().Buffered() > testLimit-2*testBatch {
				reached()
			}
		}
	})
	<-full
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	other := &term{session: all[1].session, bucket: all[1].bucket, tree: all[1].tree, ctx: ctx, definition: all[1].definition, commitNow: wait.NewSignal()}
	fill(t, []*term{other}, all)
	if ctx.Err() != nil {
		t.Error("the other bucket waited for 30 seconds, want it to write without waiting")
	}
}
