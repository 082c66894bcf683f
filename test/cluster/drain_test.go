package cluster

import (
	"testing"
	"time"
)

func TestADrainKeepsItsSuccessThroughAnElection(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.control()
		stores := fakes("orders", 1)
		release := stores[0].hold()
		a := r.executor(named("a"), stores...)
		id := r.start(everything)
		r.awaitStart(stores[0], 1)
		a.Drain()
		a.Cut()
		release()
		select {
		case <-a.done:
			r.Fatal("the executor left with its success unreported")
		case <-time.After(7 * time.Second):
		}
		a.Heal()
		r.succeeds(id, 1)
		r.ranOnce(stores...)
	})
}
