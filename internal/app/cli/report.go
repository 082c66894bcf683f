package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

// naming words a bucket of an executor for people.
type naming func(bucket, executor string) string

func localNames(bucket, _ string) string {
	return strings.TrimPrefix(bucket, localBucket("").String())
}

func clusterNames(bucket, executor string) string {
	if bucket == "" || executor == "" {
		return bucket + executor
	}
	return bucket + " on " + executor
}

// report is an operation's record with its buckets.
type report struct {
	messages.Operation
	Results []messages.BucketStatus `json:"results"`
	Skipped []external.Skip         `json:"skipped"`
	name    naming
}

// gather returns, with an error, as much as it has.
func gather(ctx context.Context, c *client.Client, op messages.Operation, name naming, limit int) (report, error) {
	r := report{Operation: op, Results: []messages.BucketStatus{}, Skipped: []external.Skip{}, name: name}
	for bucket, err := range c.Buckets(ctx, op.ID) {
		if err != nil {
			return r, err
		}
		if r.Results = append(r.Results, bucket); len(r.Results) == limit {
			break
		}
	}
	return r, nil
}

// setDowntime gives every store the downtime of the one stop that covered them all.
func (r *report) setDowntime(downtime time.Duration) {
	r.LongestDowntime = downtime
	for _, buckets := range [][]messages.BucketStatus{r.Results, r.Recent} {
		for i := range buckets {
			if result := buckets[i].Result; result != nil {
				result.Downtime = downtime
			} else {
				buckets[i].Downtime = downtime
			}
		}
	}
}

func (a *app) printReport(r report) {
	r.Operation, r.Results = a.advisedOperation(r.Operation), a.advisedBuckets(r.Results)
	switch {
	case a.json:
		printJSON(a, r)
	case r.DryRun:
		a.stdout.estimateTable(r)
	default:
		a.stdout.resultTable(r)
	}
	// Each cause is told once, also those of buckets beyond the table.
	told := map[string]bool{}
	for _, b := range r.Results {
		if name := r.name(b.Bucket, b.Executor); b.Error != nil {
			told[name] = true
			a.stderr.say("%s: %s", name, b.Error.Message)
		}
	}
	for _, e := range r.Errors {
		if name := r.name(e.Bucket, e.Executor); name == "" {
			a.stderr.say("%s", e.Message)
		} else if !told[name] {
			a.stderr.say("%s: %s", name, e.Message)
		}
	}
}

func (s *screen) resultTable(r report) {
	var rows [][]cell
	// Only an operation that stopped a service has the column of downtimes.
	addRow := func(row []cell, downtime cell, remark cell) {
		if r.LongestDowntime > 0 {
			row = append(row, downtime)
		}
		rows = append(rows, append(row, remark))
	}
	addRow([]cell{word("STORE"), figure("BEFORE"), figure("AFTER"), figure("FREED"), figure("TIME")}, figure("DOWNTIME"), word(""))
	var notes []string
	for _, b := range r.Results {
		name, res := r.name(b.Bucket, b.Executor), b.Result
		if res == nil {
			none := figure("-")
			addRow([]cell{word(name), none, none, none, none}, downtimeCell(b.Downtime), word(unfinished(b)).in(stateStyle(b.State)))
			continue
		}
		remark := ""
		if res.Skipped != "" {
			remark = "left alone"
			notes = append(notes, name+": left alone: "+res.Skipped)
		}
		if res.Pinned > 0 {
			remark = size(res.Pinned) + " pinned by readers"
		}
		for _, note := range res.Notes {
			notes = append(notes, name+": "+note)
		}
		if res.Digest != "" {
			notes = append(notes, name+": verified, same digest before and after: "+res.Digest)
		}
		addRow(append(sizeRow(name, res.Before, res.After), figure(span(res.Duration))), downtimeCell(res.Downtime), word(remark).in(dim))
	}
	if r.Buckets.Total > 1 {
		rows = append(rows, append(sizeRow("total", r.Bytes.Before, r.Bytes.After), figure(span(elapsed(r.Operation)))))
	}
	s.table(rows)
	if more := r.Buckets.Total - len(r.Results); more > 0 {
		notes = append(notes, fmt.Sprintf("The total includes %d more, which `tamp get %s --buckets` lists.", more, r.ID))
	}
	if r.LongestDowntime > 0 && r.State != messages.Succeeded { // a job that was stopped has none in its row
		notes = append(notes, "The longest downtime was "+span(r.LongestDowntime)+".")
	}
	if len(notes) > 0 {
		s.say("")
	}
	for _, note := range notes {
		s.say("%s", note)
	}
}

func downtimeCell(downtime time.Duration) cell {
	if downtime == 0 {
		return figure("-")
	}
	return figure(span(downtime))
}

func sizeRow(name string, before, after int64) []cell {
	freed := figure(sizeOf(before-after, before))
	if before > after {
		freed = freed.in(green)
	}
	return []cell{word(name), figure(size(before)), figure(size(after)), freed}
}

func unfinished(b messages.BucketStatus) string {
	switch {
	case b.Error != nil:
		return fmt.Sprintf("%s: %s", b.State, b.Error.Code)
	case b.State == messages.Failed:
		return "failed: not done"
	}
	return string(b.State)
}
