package planner

import (
	"cmp"
	"context"

	"github.com/tamp/tamp/internal/api"
	"github.com/tamp/tamp/internal/ledger"
	"github.com/tamp/tamp/internal/text"
	"github.com/tamp/tamp/pkg/messages"
)

// resultPager serves the pages of an operation's buckets. It keeps the last
// operation asked for, so that reading all pages reads each result once. It
// needs no lock: micro runs an endpoint's requests one after another.
type resultPager struct {
	*leader
	id      messages.OperationID
	view    ledger.View
	results map[int]messages.BucketStatus
	running map[int]bool
}

func (r *resultPager) page(ctx context.Context, req messages.BucketsRequest) (reply messages.BucketsReply, err error) {
	id, err := parseID(req.ID)
	if err := cmp.Or(err, notNegative("from", req.From), notNegative("limit", req.Limit)); err != nil {
		return reply, err
	}
	if s := r.surveys.byID(id); s != nil {
		return r.fill(req, len(s.plan.Entries), s.status), nil
	}
	if err := r.refresh(ctx, id); err != nil {
		return reply, err
	}
	return r.fill(req, len(r.view.Plan.Entries), r.status), nil
}

func (r *resultPager) refresh(ctx context.Context, id messages.OperationID) error {
	if id != r.id {
		r.id, r.view, r.results = id, ledger.View{OnResult: r.note}, map[int]messages.BucketStatus{}
	}
	if err := r.book.Refresh(ctx, id, &r.view); err != nil {
		return err
	}
	r.running = map[int]bool{}
	for _, job := range r.view.Record.Jobs {
		r.running[job.Index] = true
	}
	return nil
}

func (r *resultPager) fill(req messages.BucketsRequest, total int, status func(int) messages.BucketStatus) (reply messages.BucketsReply) {
	buckets := api.NewPage[messages.BucketStatus](r.book.Conn(), 0)
	for index := req.From; index < total; index++ {
		if req.Limit > 0 && len(buckets.Items) == req.Limit || !buckets.Add(status(index)) {
			reply.Next = index
			break
		}
	}
	reply.Buckets = buckets.Items
	return reply
}

func (r *resultPager) note(result messages.BucketStatus) {
	if r.results[result.Index].State != messages.Succeeded {
		result.Bucket = "" // the plan has it in full
		r.results[result.Index] = result
	}
}

func (r *resultPager) status(index int) messages.BucketStatus {
	status, entry := r.results[index], r.view.Plan.Entries[index]
	status.Index, status.Bucket, status.Executor = index, text.Printable(entry.Bucket.String()), cmp.Or(status.Executor, entry.Executor)
	status.State = r.state(index)
	return status
}

func (r *resultPager) state(index int) messages.State {
	switch result, finished := r.results[index]; {
	case finished:
		return result.State
	case r.view.Record.State.Terminal():
		return r.view.Record.State // the remainder is counted as the operation ended
	case r.running[index]:
		return messages.Running
	}
	return messages.Pending
}
