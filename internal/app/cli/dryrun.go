package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// dryRun gives the estimate of a request, with at most limit of its stores.
func (a *app) dryRun(ctx context.Context, c *client.Client, req messages.CompactRequest, name naming, limit int) (report, error) {
	var id messages.OperationID
	var told time.Time
	op, err := c.DryRun(ctx, req, func(op messages.Operation) {
		if id = op.ID; time.Since(told) > 5*time.Second {
			told = time.Now()
			a.stderr.say("measuring: %d of %s done", op.Buckets.Total-op.Buckets.Pending, count(op.Buckets.Total, "store"))
		}
	})
	if ctx.Err() != nil {
		stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = c.Cancel(stopping, id) // or it ends when nobody asks for it
		return report{}, errInterrupted
	}
	if err != nil {
		return report{}, err
	}
	return gather(ctx, c, op, name, limit)
}

func (s *screen) estimateTable(r report) {
	rows := [][]cell{{word("STORE"), figure("SIZE"), figure("WOULD FREE"), figure("WOULD WRITE"), figure("SCRATCH"), word("")}}
	var notes []string
	row := func(name string, e store.Estimate, remark cell) {
		freed := sizeOf(e.Freed, e.Before)
		if e.LowerBound {
			freed = "at least " + freed
		}
		if e.Refusal != "" {
			notes = append(notes, name+": a real run would be refused: "+e.Refusal)
		}
		if e.Linked > 0 {
			notes = append(notes, name+": after a rewrite, hard links or symbolic links would keep "+size(e.Linked)+" of the old files on disk")
		}
		rows = append(rows, []cell{word(name), figure(size(e.Before)), figure(freed), figure(size(e.Written)), figure(size(e.Scratch)), remark})
	}
	for _, b := range r.Results {
		switch name, e, none := r.name(b.Bucket, b.Executor), b.Estimate, figure("-"); {
		case e == nil:
			rows = append(rows, []cell{word(name), none, none, none, none, word(unfinished(b)).in(stateStyle(b.State))})
		case e.Scratch > e.FreeDisk:
			row(name, *e, word("only "+size(e.FreeDisk)+" of disk is free").in(red))
		case e.Refusal != "":
			row(name, *e, word("would be refused").in(red))
		case e.Written == 0 && e.Freed == 0 && e.Live < e.Before:
			row(name, *e, word(fmt.Sprintf("left alone, with %.0f%% garbage", 100*float64(e.Before-e.Live)/float64(e.Before))).in(dim))
		case e.Written == 0 && e.Freed == 0:
			row(name, *e, word("left alone").in(dim))
		default:
			row(name, *e, word(""))
		}
	}
	if b := r.Bytes; r.Buckets.Total > 1 {
		row("total", store.Estimate{Before: b.Before, Freed: b.Before - b.After, Written: b.Written, Scratch: b.Scratch, LowerBound: b.LowerBound}, word(""))
	}
	s.table(rows)
	s.say("")
	for _, note := range notes {
		s.say("%s", note)
	}
	if more := r.Buckets.Total - len(r.Results); more > 0 {
		s.say("The total includes %d more, which `tamp get %s --buckets` lists for ten minutes.", more, r.ID)
	}
	s.say("This was a dry run; nothing was changed.")
}
