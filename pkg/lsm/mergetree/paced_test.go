package mergetree_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

// startPaced starts a job that would take hours at its rate, and waits until it is writing.
func (r *rig) startPaced(ctx context.Context, req store.Request) <-chan error {
	req.Rate = 1
	return r.startAtRate(ctx, req)
}

// startAtRate starts a job that verifies its result, and waits until it is writing or has ended.
func (r *rig) startAtRate(ctx context.Context, req store.Request) <-chan error {
	ended := make(chan error, 1)
	writing := make(chan struct{})
	reached := sync.OnceFunc(func() { close(writing) })
	req.Verify = true
	req.OnProgress = func(p store.Progress) {
		if p.Phase == store.PhaseCompact {
			reached()
		}
	}
	go func() {
		defer reached()
		_, err := r.Tree.Compact(ctx, req)
		ended <- err
	}()
	<-writing
	return ended
}

// replayed returns the table that the whole changelog gives.
func (r *rig) replayed() content {
	commit := r.committed()
	defer commit.Close()
	replica := content{}
	for change, err := range commit.Changelog(ctx, 0) {
		testutil.Must(r.t, err)
		replica[string(change.Key)] = string(change.Value)
		if change.Kind.Retracts() {
			delete(replica, string(change.Key))
		}
	}
	return replica
}

func TestAPacedJobHoldsUpNoCommit(t *testing.T) {
	const neverMerges = " compaction.max-size-amplification-percent=100000 compaction.size-ratio=0"
	for options, keepsRate := range map[string]bool{
		"changelog-producer=input":                                true,
		"changelog-producer=lookup":                               true,
		"changelog-producer=lookup num-levels=3":                  false,
		"changelog-producer=lookup deletion-vectors.enabled=true": false,
		"changelog-producer=full-compaction":                      false,
	} {
		for _, mode := range []store.Mode{store.Optimize, store.Migrate} {
			t.Run(fmt.Sprint(options, " ", mode), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, options+neverMerges)
				want := content{}
				write := func(from, to int, salt uint64) {
					rows := append(span(from, to, salt), del(fmt.Sprintf("key%06d", 3000+salt)))
					testutil.Must(t, r.Write(ctx, rows...))
					for _, each := range rows {
						want[string(each.Key)] = string(each.Value)
					}
					maps.DeleteFunc(want, func(_, value string) bool { return value == "" })
				}
				write(0, 8000, 1)
				r.commit(1)
				write(0, 2000, 2)
				ended := r.startPaced(ctx, store.Request{Mode: mode, Layout: store.Layout{Compression: store.Zstd}})
				for salt := range uint64(20) {
					write(int(salt), int(salt)+50, 10+salt)
					if runs := len(levelsOf(r.commit(1))); runs > 12 {
						t.Fatalf("the tree has %d runs, want the new ones merged", runs)
					}
				}
				r.want("the changelog", r.replayed(), want)
				if keepsRate {
					if len(ended) > 0 {
						t.Fatalf("the job has ended with %v, want it to keep its rate", <-ended)
					}
					testutil.Must(t, r.Writer.Compact(ctx, true)) // This lifts the rate.
				}
				testutil.Must(t, <-ended)
				r.commit(1)
				r.reopen()
				r.want("the table", r.content(), want)
			})
		}
	}
}

func TestAPacedJobMakesRoomForLookups(t *testing.T) {
	r := newRig(t, "changelog-producer=lookup num-levels=3 compaction.size-ratio=0")
	r.flush(span(0, 8000, 1)...)
	r.commit(1)
	r.flush(span(0, 1000, 2)...)
	r.commit(1)
	r.config.Options["num-levels"] = "4"
	r.reopen()
	jobCtx, cancel := context.WithCancel(ctx)
	ended := r.startPaced(jobCtx, store.Request{Mode: store.Optimize})
	r.flush(put("new", "row"))
	if got := fmt.Sprint(levelsOf(r.commit(1))); got != "[1 2 3]" || len(ended) > 0 {
		t.Errorf("got the levels %s, want the job's two runs below the new one, and the job still running", got)
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancelled job", err)
	}
	r.run(store.Request{Mode: store.Optimize})
	r.want("the changelog", r.replayed(), r.content())
}

func TestACommitThatNeedsNoCompactionDoesNotWaitForAJobWithoutItsRate(t *testing.T) {
	r := newRig(t, "deletion-vectors.enabled=true lookup-wait=false")
	r.flush(span(0, 100, 1)...)
	testutil.Must(t, r.Sync(ctx))
	r.flush(span(0, 10, 2)...)
	stalled, resume, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	stall := sync.OnceFunc(func() {
		close(stalled)
		<-resume
	})
	go func() {
		_, err := r.Tree.Compact(ctx, store.Request{Mode: store.Optimize, Rate: 1, OnProgress: func(p store.Progress) {
			if p.Phase == store.PhaseCompact {
				stall()
			}
		}})
		ended <- err
	}()
	<-stalled
	testutil.Must(t, r.Write(ctx, put("new", "row")))
	commitCtx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err := r.Commit(commitCtx, 1)
	close(resume)
	testutil.Must(t, errors.Join(err, <-ended))
}

func TestAPacedJobBringsNoRowBackAfterAClear(t *testing.T) {
	r := newRig(t, "changelog-producer=input")
	r.flush(span(0, 8000, 1)...)
	r.flush(span(0, 1000, 2)...)
	ended := r.startPaced(ctx, store.Request{Mode: store.Optimize})
	testutil.Must(t, errors.Join(r.Clear(ctx), r.Write(ctx, put("new", "row")), r.Writer.Compact(ctx, true), <-ended, r.Sync(ctx)))
	r.want("the table", r.content(), content{"new": "row"})
	r.wantOnly(r.commit(1))
}

func TestAResultSaysIfItsRateWasLifted(t *testing.T) {
	r := newRig(t, "changelog-producer=input")
	r.flush(span(0, 100, 1)...)
	r.flush(span(0, 10, 2)...)
	if notes := r.run(store.Request{Mode: store.Optimize, Rate: 1 << 30}).Notes; len(notes) > 0 {
		t.Errorf("a job that kept its rate has the notes %q", notes)
	}
	r.flush(span(0, 8000, 3)...)
	writing, lifted := make(chan struct{}), make(chan error)
	reached := sync.OnceFunc(func() { close(writing) })
	go func() {
		<-writing
		lifted <- r.Writer.Compact(ctx, true)
	}()
	result := r.run(store.Request{Mode: store.Optimize, Rate: 1, OnProgress: func(p store.Progress) {
		if p.Phase == store.PhaseCompact {
			reached()
		}
	}})
	testutil.Must(t, <-lifted)
	if len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "rate was lifted") {
		t.Errorf("got the notes %q, want the lifted rate", result.Notes)
	}
}
