package planner

import (
	"cmp"
	"context"
	"sync"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/pkg/messages"
)

// resultPager serves an operation's buckets, in pages and as a grid. It keeps the
// last two operations asked for, so that reading all pages reads each result once,
// even while a console follows another operation.
type resultPager struct {
	*leader
	mu            sync.Mutex
	latest, older *results
}

// results holds what has been read so far of one operation's buckets.
type results struct {
	id       messages.OperationID
	view     state.View
	finished map[int]messages.BucketStatus
	running  map[int]bool
}

// page returns one page of the buckets of an operation or a dry run.
func (r *resultPager) page(ctx context.Context, req messages.BucketsRequest) (reply messages.BucketsReply, err error) {
	id, err := parseID(req.ID)
	if err := cmp.Or(err, notNegative("from", req.From), notNegative("limit", req.Limit)); err != nil {
		return reply, err
	}
	if s := r.dryRuns.byID(id); s != nil {
		return r.fill(req, len(s.plan.Entries), s.status), nil
	}
	err = r.withResults(ctx, id, func(known *results) { reply = r.fill(req, len(known.view.Plan.Entries), known.status) })
	return reply, err
}

// withResults brings an operation's results up to date, and calls use with them under the lock.
func (r *resultPager) withResults(ctx context.Context, id messages.OperationID, use func(*results)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest == nil || r.latest.id != id {
		r.latest, r.older = r.older, r.latest
	}
	if r.latest == nil || r.latest.id != id {
		r.latest = &results{id: id, finished: map[int]messages.BucketStatus{}, running: map[int]bool{}}
		r.latest.view.OnResult = r.latest.addResult
	}
	known := r.latest
	if err := r.clusterState.Refresh(ctx, id, &known.view); err != nil {
		return err
	}
	clear(known.running)
	for _, job := range known.view.Record.Jobs {
		known.running[job.Index] = true
	}
	use(known)
	return nil
}

// fill builds the page that req asks for, out of total buckets.
func (r *resultPager) fill(req messages.BucketsRequest, total int, status func(int) messages.BucketStatus) (reply messages.BucketsReply) {
	buckets := endpoint.NewPage[messages.BucketStatus](r.clusterState.Conn(), 0)
	for index := req.From; index < total; index++ {
		if req.Limit > 0 && len(buckets.Items) == req.Limit || !buckets.Add(status(index)) {
			reply.Next = index
			break
		}
	}
	reply.Buckets = buckets.Items
	return reply
}

// addResult keeps a bucket's result. A success is never replaced.
func (r *results) addResult(result messages.BucketStatus) {
	if r.finished[result.Index].State != messages.Succeeded {
		result.Bucket = "" // the plan has it in full
		r.finished[result.Index] = result
	}
}

// status returns the result of the bucket at index, with its full name and its present state.
func (r *results) status(index int) messages.BucketStatus {
	status := r.finished[index]
	entry := r.view.Plan.Entries[index]
	status.Index = index
	status.Bucket = text.Printable(entry.Bucket.String())
	status.Executor = cmp.Or(status.Executor, entry.Executor)
	status.State = r.state(index)
	return status
}

// state returns the state of the bucket at index.
func (r *results) state(index int) messages.State {
	switch result, finished := r.finished[index]; {
	case finished:
		return result.State
	case r.view.Record.State.Terminal():
		return r.view.Record.State // the remainder is counted as the operation ended
	case r.running[index]:
		return messages.Running
	}
	return messages.Pending
}
