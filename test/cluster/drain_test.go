package cluster

import (
	"testing"
	"time"
)

func TestADrainKeepsItsSuccessThroughAnElection(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		stores := fakeStores("orders", 1)
		release := stores[0].hold()
		a := r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[0], 1)
		a.Drain()
		a.Cut()
		release()
		select {
		case <-a.done:
			r.Fatal("the executor left with its success unreported, want it to wait until that is reported")
		case <-time.After(7 * time.Second):
		}
		a.Heal()
		r.wantSuccess(id, 1)
		r.wantCompactedOnce(stores...)
	})
}
