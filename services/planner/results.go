package planner

import (
	"cmp"
	"context"
	"slices"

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
}

func (r *resultPager) page(ctx context.Context, req messages.BucketsRequest) (reply messages.BucketsReply, err error) {
	id, err := parseID(req.ID)
	if err := cmp.Or(err, notNegative("from", req.From), notNegative("limit", req.Limit)); err != nil {
		return reply, err
	}
	if s := r.surveys.byID(id); s != nil {
		return r.fill(req, len(s.plan.Entries), s.status), nil
	}
	if id != r.id {
		r.id, r.view, r.results = id, ledger.View{OnResult: r.note}, map[int]messages.BucketStatus{}
	}
	if err := r.book.Refresh(ctx, id, &r.view); err != nil {
		return reply, err
	}
	return r.fill(req, len(r.view.Plan.Entries), r.status), nil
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
	op, entry := r.view.Record, r.view.Plan.Entries[index]
	status, finished := r.results[index]
	status.Index, status.Bucket, status.Executor = index, text.Printable(entry.Bucket.String()), cmp.Or(status.Executor, entry.Executor)
	switch {
	case finished:
	case op.State.Terminal():
		status.State = op.State // the remainder is counted as the operation ended
	case slices.ContainsFunc(op.Jobs, func(job messages.Job) bool { return job.Index == index }):
		status.State = messages.Running
	default:
		status.State = messages.Pending
	}
	return status
}
