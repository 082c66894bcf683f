package planner

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const maxServices = 100

// get returns the record of an operation or a dry run.
func (l *leader) get(ctx context.Context, req messages.OperationRequest) (messages.Operation, error) {
	id, err := parseID(req.ID)
	if err != nil {
		return messages.Operation{}, err
	}
	if s := l.dryRuns.byID(id); s != nil {
		return s.record(), nil
	}
	op, _, err := l.clusterState.Record(ctx, id)
	if err != nil || op.State.Terminal() {
		return op, err
	}
	// The record is worth having even when the services cannot be listed.
	if services, err := l.clusterState.Services(ctx); err == nil {
		op.NoTracker = noTracker(services)
	}
	return op, nil
}

func noTracker(services []messages.ServiceStatus) bool {
	return !slices.ContainsFunc(services, func(s messages.ServiceStatus) bool { return s.Role == messages.Tracker })
}

func parseID(id messages.OperationID) (messages.OperationID, error) {
	if id == "" {
		return "", store.Errorf(store.CodeInvalid, `the request names no operation; give its "id"`)
	}
	return messages.ParseOperationID(string(id))
}

func notNegative(field string, n int) error {
	if n < 0 {
		return store.Errorf(store.CodeInvalid, "%q is %d; it cannot be negative", field, n)
	}
	return nil
}

// status returns the cluster's services, and one page of its executors.
func (l *leader) status(ctx context.Context, req messages.StatusRequest) (messages.Status, error) {
	slot, errSlot := l.clusterState.Active(ctx)
	services, errServices := l.clusterState.Services(ctx)
	inventories, errInventories := l.clusterState.Inventories(ctx)
	led, errLed := l.bucketsLed(ctx)
	if err := cmp.Or(errSlot, errServices, errInventories, errLed); err != nil {
		return messages.Status{}, err
	}
	for i := range services {
		if services[i].ID == l.ID {
			services[i].Epoch = l.term.Epoch
		}
	}
	status := messages.Status{
		Active:    slot.ID,
		Layout:    l.cfg.Layout,
		Services:  services[:min(len(services), maxServices)],
		NoTracker: noTracker(services),
	}
	head, err := codec.JSON(status)
	if err != nil {
		return status, err
	}

	inventories = slices.DeleteFunc(inventories, func(inv state.Inventory) bool { return inv.Executor <= req.After })
	slices.SortFunc(inventories, func(a, b state.Inventory) int { return strings.Compare(a.Executor, b.Executor) })
	names := make([]string, len(inventories))
	for i, inv := range inventories {
		names[i] = inv.Executor
	}
	holders, err := l.clusterState.Holders(ctx, names)
	if err != nil {
		return status, err
	}
	executors := endpoint.NewPage[messages.ExecutorStatus](l.clusterState.Conn(), len(head))
	for i, inv := range inventories {
		holder, up := holders[inv.Executor]
		if !executors.Add(messages.ExecutorStatus{
			Name: inv.Executor, Up: up, Host: holder.Host, LeaderEpoch: holder.Epoch,
			Stores: inv.Stores, Tables: append([]messages.TableStores{}, inv.Tables...), HostedBuckets: led[inv.Executor],
		}) {
			status.Next = names[i-1]
			break
		}
	}
	status.Executors = executors.Items
	return status, nil
}
