package state

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

type fixture struct {
	*testing.T
	*State
}

func onBoth(t *testing.T, test func(fixture)) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		f := fixture{T: t}
		js, err := jetstream.New(n.Connect(t))
		f.check(err)
		f.check(streams.Apply(t.Context(), js, streams.Options{}))
		f.State, err = Open(t.Context(), js)
		f.check(err)
		test(f)
	})
}

func (f fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) lead() (*lease.Lease, Term) {
	held, err := lease.Acquire(f.Context(), f.Cluster, PlannerLease, lease.DefaultTTL, func(lease.Holder) {})
	f.check(err)
	f.Cleanup(held.Release)
	term, err := f.BeginTerm(f.Context(), "planner", held)
	f.check(err)
	return held, term
}

func TestAReplacedPlannerCanNeitherCreateNorDepose(t *testing.T) {
	onBoth(t, func(f fixture) {
		oldLease, oldTerm := f.lead()
		oldLease.Release()
		_, term := f.lead()
		if err := f.Create(f.Context(), oldTerm, Slot{}, messages.Operation{ID: "stale"}); !errors.Is(err, kv.ErrConflict) {
			f.Errorf("a create under the old term: %v", err)
		}
		if _, err := f.BeginTerm(f.Context(), "planner", oldLease); !errors.Is(err, lease.ErrLost) {
			f.Errorf("a term under the old lease: %v", err)
		}
		// The second call stands for one whose first reply was lost.
		for range 2 {
			f.check(f.Create(f.Context(), term, Slot{}, messages.Operation{ID: "first"}))
		}
		if err := f.Create(f.Context(), term, Slot{}, messages.Operation{ID: "second"}); !errors.Is(err, kv.ErrConflict) {
			f.Errorf("a create in a full slot: %v", err)
		}
		if ids, err := f.OperationIDs(f.Context()); err != nil || len(ids) != 1 || ids[0] != "first" {
			f.Errorf("got %v, %v", ids, err)
		}
	})
}

func TestAStaleTrackerWritesNeitherRecordNorResultsNorSlot(t *testing.T) {
	onBoth(t, func(f fixture) {
		_, term := f.lead()
		f.check(f.Create(f.Context(), term, Slot{}, messages.Operation{ID: "op"}))
		slot, err := f.Active(f.Context())
		f.check(err)
		op, revision, err := f.Record(f.Context(), "op")
		f.check(err)
		advance := func(state messages.State, results int) error {
			next := op
			next.State, next.Recent = state, make([]messages.BucketStatus, results)
			packed, err := record.Pack(next)
			f.check(err)
			_, err = f.Advance(f.Context(), slot, revision, packed)
			return err
		}
		f.check(advance(messages.Running, 40))
		if err := advance(messages.Failed, 50); !errors.Is(err, kv.ErrConflict) {
			f.Errorf("the stale write gave %v", err)
		}
		op, _, err = f.Record(f.Context(), "op")
		results := 0
		f.check(errors.Join(err, f.Results(f.Context(), op, 0, func(messages.BucketStatus) { results++ })))
		if now, err := f.Active(f.Context()); err != nil || now != slot || op.State != messages.Running || results != 40 {
			f.Errorf("%d results in %+v; the slot is %+v (%v)", results, op, now, err)
		}
	})
}

func TestOnlyOldOrphansAreSwept(t *testing.T) {
	onBoth(t, func(f fixture) {
		ctx := f.Context()
		held, term := f.lead()
		stores := []plan.Entry{{Executor: "a"}}
		for _, executor := range []string{"a", "a.b", strings.Repeat("é", 60)} {
			f.check(f.PutInventory(ctx, executor, held, stores))
		}
		ops := map[messages.OperationID]messages.Operation{}
		for _, id := range []messages.OperationID{"kept", "orphan"} {
			digest, errPlan := f.PutPlan(ctx, id, &plan.Plan{Entries: stores})
			_, errEvent := f.Publish(ctx, messages.Event{Kind: messages.EventClaim, Operation: id})
			f.check(errors.Join(errPlan, errEvent))
			ops[id] = messages.Operation{ID: id, Fold: messages.Fold{PlanDigest: digest}}
		}
		f.check(f.Create(ctx, term, Slot{}, ops["kept"]))
		const unfinished = "$O." + streams.Objects + ".C.unfinished"
		_, err := f.JS.Publish(ctx, unfinished, []byte("x"))
		f.check(err)

		for _, cutoff := range []time.Duration{-time.Hour, time.Hour} {
			f.check(f.SweepOrphans(ctx, time.Now().Add(cutoff)))
			_, errKept := f.plan(ctx, ops["kept"])
			_, errStores := f.Stores(ctx)
			kept, errLast := f.LastEvent(ctx, "kept")
			orphan, errOrphan := f.LastEvent(ctx, "orphan")
			chunks, errChunks := kv.Subjects(ctx, f.JS, "OBJ_"+streams.Objects, unfinished)
			f.check(errors.Join(errKept, errStores, errLast, errOrphan, errChunks))
			_, err := f.plan(ctx, ops["orphan"])
			if swept := cutoff > 0; kept == 0 || errors.Is(err, store.CodeDamaged) != swept || (orphan == 0) != swept || (len(chunks) == 0) != swept {
				f.Errorf("cutoff %v: events %d and %d, chunks %v, the orphan's plan: %v", cutoff, kept, orphan, chunks, err)
			}
		}
	})
}
