package cluster

import (
	"testing"
	"time"

	"github.com/tamp/tamp/pkg/messages"
)

// A deposed NATS leader can deny a lease that is held.
func TestAnExecutorThatWasWronglyDeclaredLostCarriesOn(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 2)
		release := stores[0].hold()
		r.executor(named("a"), stores...)
		id := r.start(messages.CompactRequest{Scope: everything.Scope, Timeout: messages.Duration(30 * time.Second)})
		r.awaitStart(stores[0], 1)
		op := r.awaitRecord(id, "the grant", func(op messages.Operation) bool { return len(op.Jobs) == 1 })
		grant := op.Jobs[0].Grant
		r.publish(messages.Event{Kind: messages.EventLoss, Operation: id, Epoch: op.Fold.Epoch, Grant: grant, Fence: grant.LeaderEpoch + 1})
		r.awaitRecord(id, "a new grant", func(op messages.Operation) bool { return len(op.Jobs) == 1 && op.Jobs[0].Grant != grant })
		release()
		r.wantSuccess(id, 2)
		r.wantCompactedOnce(stores...)
	})
}
