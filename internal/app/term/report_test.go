package term

import (
	"strings"
	"testing"

	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// newTestPrinter returns a printer whose two streams both go to out, for the cluster at nats://host:1.
func newTestPrinter() (p *Printer, out *strings.Builder) {
	out = new(strings.Builder)
	return NewPrinter(out, out, func() string { return " --server nats://host:1" }), out
}

func TestAStoreIsLeftAloneOnlyIfItsSizeIsUnchanged(t *testing.T) {
	for after, want := range map[int64]string{10e6: "left alone", 6e6: "not rewritten"} {
		p, out := newTestPrinter()
		result := &store.Result{Before: 10e6, After: after, Skipped: "no garbage to reclaim"}
		p.Report(Report{Results: []messages.BucketStatus{{Bucket: "db", Result: result}}, Name: ClusterNames})
		if ending := want + "\n\ndb: " + want + ": no garbage to reclaim\n"; !strings.HasSuffix(out.String(), ending) {
			t.Errorf("got %q, want it to end in %q", out, ending)
		}
	}
}

func TestGrowthIsNotCalledFreed(t *testing.T) {
	p, out := newTestPrinter()
	var op messages.Operation
	op.Bytes.Before = 1e6
	op.Bytes.After = 2.5e6
	op.Recent = []messages.BucketStatus{{Bucket: "db", Result: &store.Result{Before: 1e6, After: 2.5e6}}}
	(&lines{out: p.Stderr, name: ClusterNames}).update(op, nil)
	p.Operation(op)
	if got := out.String(); !strings.HasPrefix(got, "db: done, grew by 1.5 MB\n") || strings.Count(got, "by 1.5 MB") != 2 || strings.Contains(got, "freed") {
		t.Errorf("got %q, want a growth by 1.5 MB in the progress line and in the record", got)
	}
}

func TestSuggestionsOfGetAndStatusNameTheCluster(t *testing.T) {
	p, out := newTestPrinter()
	for _, dryRun := range []bool{false, true} {
		r := Report{Name: ClusterNames}
		r.ID = "ID"
		r.DryRun = dryRun
		r.Buckets.Total = 2
		out.Reset()
		p.Report(r)
		if want := "`tamp get ID --buckets --server nats://host:1`"; !strings.Contains(out.String(), want) {
			t.Errorf("got %q, want it to contain %q", out, want)
		}
	}
	for kind, want := range map[store.RemedyKind]string{
		store.RemedyListBuckets: "`tamp get ID --buckets --server nats://host:1`",
		store.RemedySeeStatus:   "`tamp status --server nats://host:1`",
	} {
		if got := p.Advise("cause", store.Remedy{Kind: kind, Subject: "ID"}); !strings.Contains(got, want) {
			t.Errorf("got %q, want it to contain %q", got, want)
		}
	}
}
