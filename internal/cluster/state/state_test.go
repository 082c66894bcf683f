package state

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// fixture is a test with the state of a new cluster.
type fixture struct {
	*testing.T
	*State
}

// onBoth runs test on one NATS server and on three.
func onBoth(t *testing.T, test func(fixture)) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		f := fixture{T: t}
		js, err := jetstream.New(n.Connect(t))
		testutil.Must(f, err)
		testutil.Must(f, streams.Apply(t.Context(), js, streams.Options{}))
		f.State, err = Open(t.Context(), js)
		testutil.Must(f, err)
		test(f)
	})
}

// lead takes the planners' lease and begins a term.
func (f fixture) lead() (*lease.Lease, Term) {
	held, err := lease.Acquire(f.Context(), f.Cluster, PlannerLease, lease.DefaultTTL, func(lease.Holder) {})
	testutil.Must(f, err)
	f.Cleanup(held.Release)
	term, err := f.BeginTerm(f.Context(), "planner", held)
	testutil.Must(f, err)
	return held, term
}

func TestAReplacedPlannerCanNeitherCreateNorDepose(t *testing.T) {
	onBoth(t, func(f fixture) {
		oldLease, oldTerm := f.lead()
		oldLease.Release()
		_, term := f.lead()
		if err := f.Create(f.Context(), oldTerm, Slot{}, messages.Operation{ID: "stale"}); !errors.Is(err, kv.ErrConflict) {
			f.Errorf("Create under the old term gave %v, want %v", err, kv.ErrConflict)
		}
		if _, err := f.BeginTerm(f.Context(), "planner", oldLease); !errors.Is(err, lease.ErrLost) {
			f.Errorf("BeginTerm under the old lease gave %v, want %v", err, lease.ErrLost)
		}
		// The second call stands for one whose first reply was lost.
		for range 2 {
			testutil.Must(f, f.Create(f.Context(), term, Slot{}, messages.Operation{ID: "first"}))
		}
		if err := f.Create(f.Context(), term, Slot{}, messages.Operation{ID: "second"}); !errors.Is(err, kv.ErrConflict) {
			f.Errorf("Create in a full slot gave %v, want %v", err, kv.ErrConflict)
		}
		if ids, err := f.OperationIDs(f.Context()); err != nil || len(ids) != 1 || ids[0] != "first" {
			f.Errorf("got operations %v and error %v, want [first]", ids, err)
		}
	})
}

func TestAStaleTrackerWritesNeitherRecordNorResultsNorSlot(t *testing.T) {
	onBoth(t, func(f fixture) {
		_, term := f.lead()
		testutil.Must(f, f.Create(f.Context(), term, Slot{}, messages.Operation{ID: "op"}))
		slot, err := f.Active(f.Context())
		testutil.Must(f, err)
		op, revision, err := f.Record(f.Context(), "op")
		testutil.Must(f, err)
		advance := func(state messages.State, results int) error {
			next := op
			next.State = state
			next.Recent = make([]messages.BucketStatus, results)
			packed, err := record.Pack(next)
			testutil.Must(f, err)
			_, err = f.Advance(f.Context(), slot, revision, packed)
			return err
		}
		testutil.Must(f, advance(messages.Running, 40))
		if err := advance(messages.Failed, 50); !errors.Is(err, kv.ErrConflict) {
			f.Errorf("the stale write gave %v, want %v", err, kv.ErrConflict)
		}
		op, _, err = f.Record(f.Context(), "op")
		results := 0
		testutil.Must(f, err, f.Results(f.Context(), op, 0, func(messages.BucketStatus) { results++ }))
		if now, err := f.Active(f.Context()); err != nil || now != slot || op.State != messages.Running || results != 40 {
			f.Errorf("got %d results, state %s, slot %+v and error %v; want 40 results, running and slot %+v",
				results, op.State, now, err, slot)
		}
	})
}

func TestOnlyOldOrphansAreSwept(t *testing.T) {
	onBoth(t, func(f fixture) {
		ctx := f.Context()
		held, term := f.lead()
		stores := []plan.Entry{{Executor: "a"}}
		for _, executor := range []string{"a", "a.b", strings.Repeat("é", 60)} {
			testutil.Must(f, f.PutInventory(ctx, executor, held, stores))
		}
		ops := map[messages.OperationID]messages.Operation{}
		for _, id := range []messages.OperationID{"kept", "orphan"} {
			digest, errPlan := f.PutPlan(ctx, id, &plan.Plan{Entries: stores})
			_, errEvent := f.Publish(ctx, messages.Event{Kind: messages.EventClaim, Operation: id})
			testutil.Must(f, errPlan, errEvent)
			ops[id] = messages.Operation{ID: id, Fold: messages.Fold{PlanDigest: digest}}
		}
		testutil.Must(f, f.Create(ctx, term, Slot{}, ops["kept"]))
		const unfinished = "$O." + streams.Objects + ".C.unfinished"
		_, err := f.JS.Publish(ctx, unfinished, []byte("x"))
		testutil.Must(f, err)

		for _, cutoff := range []time.Duration{-time.Hour, time.Hour} {
			testutil.Must(f, f.SweepOrphans(ctx, time.Now().Add(cutoff)))
			_, errKept := f.plan(ctx, ops["kept"])
			_, errStores := f.Stores(ctx)
			kept, errLast := f.LastEvent(ctx, "kept")
			orphan, errOrphan := f.LastEvent(ctx, "orphan")
			chunks, errChunks := kv.Subjects(ctx, f.JS, "OBJ_"+streams.Objects, unfinished)
			testutil.Must(f, errKept, errStores, errLast, errOrphan, errChunks)
			_, err := f.plan(ctx, ops["orphan"])
			if kept == 0 {
				f.Errorf("cutoff %v: the stored operation has no events, want them kept", cutoff)
			}
			planGone := errors.Is(err, store.CodeDamaged)
			wantGone := cutoff > 0
			if planGone != wantGone || (orphan == 0) != wantGone || (len(chunks) == 0) != wantGone {
				f.Errorf("cutoff %v: the orphans are last event %d, chunks %v and a plan with error %v; want all gone = %v",
					cutoff, orphan, chunks, err, wantGone)
			}
		}
	})
}
