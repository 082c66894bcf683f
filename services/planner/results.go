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

// results is what is known of one operation's buckets.
type results struct {
	id       messages.OperationID
	view     state.View
	finished map[int]messages.BucketStatus
	running  map[int]bool
}

func (r *resultPager) page(ctx context.Context, req messages.BucketsRequest) (reply messages.BucketsReply, err error) {
	id, err := parseID(req.ID)
	if err := cmp.Or(err, notNegative("from", req.From), notNegative("limit", req.Limit)); err != nil {
		return reply, err
	}
	if s := r.surveys.byID(id); s != nil {
		return r.fill(req, len(s.plan.Entries), s.status), nil
	}
	err = r.with(ctx, id, func(known *results) { reply = r.fill(req, len(known.view.Plan.Entries), known.status) })
	return reply, err
}

// with lends use an operation's results, brought up to date.
func (r *resultPager) with(ctx context.Context, id messages.OperationID, use func(*results)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest == nil || r.latest.id != id {
		r.latest, r.older = r.older, r.latest
	}
	if r.latest == nil || r.latest.id != id {
		r.latest = &results{id: id, finished: map[int]messages.BucketStatus{}, running: map[int]bool{}}
		r.latest.view.OnResult = r.latest.note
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

func (r *results) note(result messages.BucketStatus) {
	if r.finished[result.Index].State != messages.Succeeded {
		result.Bucket = "" // the plan has it in full
		r.finished[result.Index] = result
	}
}

func (r *results) status(index int) messages.BucketStatus {
	status, entry := r.finished[index], r.view.Plan.Entries[index]
	status.Index, status.Bucket, status.Executor = index, text.Printable(entry.Bucket.String()), cmp.Or(status.Executor, entry.Executor)
	status.State = r.state(index)
	return status
}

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
