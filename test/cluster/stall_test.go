package cluster

import (
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

func TestATrackerThatStallsPastTheGraceCountsWhatCameInTime(t *testing.T) {
	onBoth(t, func(r *rig) {
		const grace = 2 * time.Second
		r.planner(planner.Config{})
		activeTracker := r.tracker(tracker.Config{Grace: grace})
		r.awaitPlanner()
		stores := fakeStores("orders", 2)
		release := stores[0].holdIgnoringCancel()
		defer release()
		r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[0], 1)
		testutil.Value(r.client.Cancel(r.Context(), id))(r)
		op := r.awaitRecord(id, "the stop", func(op messages.Operation) bool { return op.State == messages.Stopping })

		// Progress is written late, so the tracker stalls in that write.
		r.publish(messages.Event{Kind: messages.EventProgress, Operation: id, Grant: op.Jobs[0].Grant, Progress: &store.Progress{Done: 1}})
		r.sleep(200 * time.Millisecond)
		activeTracker.Freeze()
		release()
		events := testutil.Value(r.js.Stream(r.Context(), streams.Events))(r)
		natstest.Eventually(r.T, "the success to be stored", func() bool {
			_, err := events.GetLastMsgForSubject(r.Context(), messages.EventSubject(id, messages.EventSuccess))
			return err == nil
		})
		r.sleep(time.Until(op.Fold.Since.Add(grace + 100*time.Millisecond)))
		activeTracker.Heal()
		r.wantEnd(id, messages.Cancelled, messages.Counts{Total: 2, Succeeded: 1, Cancelled: 1})
	})
}
