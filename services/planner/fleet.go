package planner

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/pkg/messages"
)

// fleet adds up the last measurements that the executors keep of their stores. Each executor
// answers in answerSurvey, in services/executor/survey.go.
func (l *leader) fleet(ctx context.Context, _ struct{}) (fleet messages.Fleet, err error) {
	const maxTop = 100
	inventories, err := l.clusterState.Inventories(ctx)
	if err != nil {
		return fleet, err
	}
	var mu sync.Mutex
	var executors errgroup.Group
	executors.SetLimit(messages.MaxParallel)
	for _, inventory := range inventories {
		executors.Go(func() error {
			reply, _ := l.askOnce(ctx, inventory.Executor, execmsg.Survey{})
			mu.Lock()
			defer mu.Unlock()
			if reply.Fleet == nil {
				fleet.Silent++
				return nil
			}
			for _, m := range reply.Fleet.Top {
				m.Executor = inventory.Executor
				m.At = m.At.UTC()
				fleet.Top = append(fleet.Top, m)
			}
			slices.SortFunc(fleet.Top, func(a, b messages.Measurement) int {
				return cmp.Or(cmp.Compare(b.Reclaimable, a.Reclaimable), cmp.Compare(b.Size, a.Size), cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Executor, b.Executor))
			})
			fleet.Measured += reply.Fleet.Measured
			fleet.Sizes = fleet.Add(reply.Fleet.Sizes)
			fleet.Top = fleet.Top[:min(len(fleet.Top), maxTop)]
			return nil
		})
	}
	_ = executors.Wait() // silence is counted
	page := endpoint.NewPage[messages.Measurement](l.clusterState.Conn(), 0)
	for _, m := range fleet.Top {
		if !page.Add(m) {
			break
		}
	}
	fleet.Top = page.Items
	return fleet, nil
}
