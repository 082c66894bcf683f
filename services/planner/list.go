package planner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	defaultListLimit = 100
	// maxListReads bounds the work of one page, which may then come back empty.
	maxListReads = 1000
)

// operationPager answers requests for pages of the operations. It reads all of their ids for a
// first page, and keeps them for the later pages, because reading them for each page would make a
// whole listing take quadratic time. Only the ids are kept, so each record is still current.
type operationPager struct {
	*leader
	// ids are those of the latest first page, oldest first. They are replaced and never changed.
	ids atomic.Pointer[[]messages.OperationID]
}

// page returns one page of the operations, newest first. It skips unreadable records.
func (p *operationPager) page(ctx context.Context, req messages.ListRequest) (reply messages.ListReply, err error) {
	scope := cmp.Or(req.Scope, messages.Scope{Cluster: true})
	if err := cmp.Or(scope.Validate(), notNegative("limit", req.Limit)); err != nil {
		return reply, err
	}
	ids, err := p.idsBefore(ctx, req.Before)
	if err != nil {
		return reply, err
	}
	found := endpoint.NewPage[messages.Operation](p.clusterState.Conn(), 0)
	for i, id := range slices.Backward(ids) {
		if len(ids)-i > maxListReads || len(found.Items) == cmp.Or(req.Limit, defaultListLimit) {
			reply.Next = ids[i+1]
			break
		}
		op, _, err := p.clusterState.Record(ctx, id)
		if errors.Is(err, store.CodeNotFound) || errors.Is(err, store.CodeDamaged) {
			continue
		}
		if err != nil {
			return reply, err
		}
		op.Recent = nil
		if (scope.Contains(op.Scope) || op.Scope.Contains(scope)) && !found.Add(op) {
			reply.Next = ids[i+1]
			break
		}
	}
	reply.Operations = found.Items
	return reply, nil
}

// idsBefore returns the ids below before, or all if that is empty, oldest first. It uses the kept
// ids only if before is among them, since they then include every operation that is older.
func (p *operationPager) idsBefore(ctx context.Context, before messages.OperationID) ([]messages.OperationID, error) {
	if before == "" {
		return p.readIDs(ctx)
	}
	before, err := parseID(before)
	if err != nil {
		return nil, err
	}
	if kept := p.ids.Load(); kept != nil {
		if end, found := slices.BinarySearch(*kept, before); found {
			return (*kept)[:end], nil
		}
	}
	ids, err := p.readIDs(ctx)
	end, _ := slices.BinarySearch(ids, before)
	return ids[:end], err
}

// readIDs reads the ids of all operations, and keeps them.
func (p *operationPager) readIDs(ctx context.Context) ([]messages.OperationID, error) {
	ids, err := p.clusterState.OperationIDs(ctx)
	if err == nil {
		p.ids.Store(&ids)
	}
	return ids, err
}
