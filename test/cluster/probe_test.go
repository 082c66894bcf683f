package cluster

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/executor"
)

func TestSlowHealthChecksOfDifferentGroupsDoNotQueue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		slowButWell := func(ctx context.Context) error {
			select {
			case <-time.After(2 * time.Second):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		const groups = 8
		shared := fakeStores("standby", groups)
		for i, s := range fakeStores("orders", groups) {
			group := fmt.Sprint("g", i)
			s.options = []executor.Option{executor.AsReplica(executor.Replica{Group: group})}
			shared[i].options = []executor.Option{executor.AsReplica(executor.Replica{Group: group, Health: slowButWell})}
			r.executor(named(group), s)
		}
		r.executor(named("shared"), shared...)
		r.wantSuccess(r.start(messages.CompactRequest{
			Scope: messages.Scope{Database: "shop", Table: "orders"}, Timeout: messages.Duration(30 * time.Second),
		}), groups)
	})
}
