package term

import (
	"context"
	"fmt"
	"time"

	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Naming returns the name under which an executor's bucket is shown.
type Naming func(bucket, executor string) string

// ClusterNames is the Naming for a cluster, which shows a bucket with its executor.
func ClusterNames(bucket, executor string) string {
	if bucket == "" || executor == "" {
		return bucket + executor
	}
	return bucket + " on " + executor
}

// Report is an operation's record with its buckets.
type Report struct {
	messages.Operation
	Results []messages.BucketStatus `json:"results"`
	Skipped []external.Skip         `json:"skipped"`
	// Members are those of the one etcd cluster of a local run, however the run ended.
	Members []store.Member `json:"members,omitempty"`
	// Name gives the name under which a bucket is shown.
	Name Naming `json:"-"`
}

// Gather fetches at most limit of op's buckets and returns the report. With an error, the
// report has the buckets fetched so far.
func Gather(ctx context.Context, c *client.Client, op messages.Operation, name Naming, limit int) (Report, error) {
	r := Report{Operation: op, Results: []messages.BucketStatus{}, Skipped: []external.Skip{}, Name: name}
	for bucket, err := range c.Buckets(ctx, op.ID) {
		if err != nil {
			return r, err
		}
		r.Results = append(r.Results, bucket)
		if len(r.Results) == limit {
			break
		}
	}
	return r, nil
}

// SetDowntime gives every store the downtime of the one stop that covered them all.
func (r *Report) SetDowntime(downtime time.Duration) {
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

// Report prints the result of an operation or a dry run, and then the causes of its failures.
func (p *Printer) Report(r Report) {
	r.Operation = p.AdvisedOperation(r.Operation)
	r.Results = p.AdvisedBuckets(r.Results)
	listAll := "tamp get " + string(r.ID) + " --buckets" + p.ServerArgument()
	switch {
	case p.JSON:
		PrintJSON(p, r)
	case r.DryRun && len(r.Members) > 0:
		p.Stdout.memberEstimates(r)
	case r.DryRun:
		p.Stdout.estimateTable(r, listAll)
	default:
		p.Stdout.resultTable(r, listAll)
		p.Stdout.memberResults(r)
	}
	// Each cause is printed once, also those of buckets beyond the table.
	printed := map[string]bool{}
	for _, b := range r.Results {
		if name := r.Name(b.Bucket, b.Executor); b.Error != nil {
			printed[name] = true
			p.Stderr.Say("%s: %s", name, b.Error.Message)
		}
	}
	for _, e := range r.Errors {
		if name := r.Name(e.Bucket, e.Executor); name == "" {
			p.Stderr.Say("%s", e.Message)
		} else if !printed[name] {
			p.Stderr.Say("%s: %s", name, e.Message)
		}
	}
}

// resultTable prints each store's sizes before and after, and then the notes. listAll is the
// command that lists the stores which r leaves out.
func (s *Screen) resultTable(r Report, listAll string) {
	var rows [][]Cell
	// Only an operation that stopped a service has the column of downtimes.
	addRow := func(row []Cell, downtime Cell, remark Cell) {
		if r.LongestDowntime > 0 {
			row = append(row, downtime)
		}
		rows = append(rows, append(row, remark))
	}
	difference := "FREED"
	if len(r.Results) == 1 && r.Results[0].Result != nil && r.Results[0].Result.Output != "" {
		difference = "SMALLER BY"
	}
	addRow([]Cell{Left("STORE"), Right("BEFORE"), Right("AFTER"), Right(difference), Right("TIME")}, Right("DOWNTIME"), Left(""))
	var notes []string
	for _, b := range r.Results {
		name := r.Name(b.Bucket, b.Executor)
		res := b.Result
		if res == nil {
			none := Right("-")
			addRow([]Cell{Left(name), none, none, none, none}, downtimeCell(b.Downtime), Left(unfinished(b)).in(stateStyle(b.State)))
			continue
		}
		remark := ""
		if res.Skipped != "" {
			remark = "left alone"
			if res.After != res.Before { // as when only obsolete files were removed
				remark = "not rewritten"
			}
			notes = append(notes, name+": "+remark+": "+res.Skipped)
		}
		if res.Pinned > 0 {
			remark = Size(res.Pinned) + " pinned by readers"
		}
		for _, note := range res.Notes {
			notes = append(notes, name+": "+note)
		}
		if res.Digest != "" {
			notes = append(notes, name+": verified, same digest before and after: "+res.Digest)
		}
		addRow(append(sizeRow(name, res.Before, res.After), Right(Duration(res.Duration))), downtimeCell(res.Downtime), Left(remark).in(dim))
	}
	if r.Buckets.Total > 1 {
		rows = append(rows, append(sizeRow("total", r.Bytes.Before, r.Bytes.After), Right(Duration(elapsed(r.Operation)))))
	}
	s.Table(rows)
	if more := r.Buckets.Total - len(r.Results); more > 0 {
		notes = append(notes, fmt.Sprintf("The total includes %d more, which `%s` lists.", more, listAll))
	}
	if r.LongestDowntime > 0 && r.State != messages.Succeeded { // a job that was stopped has none in its row
		notes = append(notes, "The longest downtime was "+Duration(r.LongestDowntime)+".")
	}
	if len(notes) > 0 {
		s.Say("")
	}
	for _, note := range notes {
		s.Say("%s", note)
	}
}

// downtimeCell returns the cell for a downtime, which is a dash if there was none.
func downtimeCell(downtime time.Duration) Cell {
	if downtime == 0 {
		return Right("-")
	}
	return Right(Duration(downtime))
}

// sizeRow returns the first cells of a result's row: the name and the sizes.
func sizeRow(name string, before, after int64) []Cell {
	freed := Right(SizeOf(before-after, before))
	if before > after {
		freed = freed.in(green)
	}
	return []Cell{Left(name), Right(Size(before)), Right(Size(after)), freed}
}

// unfinished returns the remark for a bucket that has no result.
func unfinished(b messages.BucketStatus) string {
	switch {
	case b.Error != nil:
		return fmt.Sprintf("%s: %s", b.State, b.Error.Code)
	case b.State == messages.Failed:
		return "failed: not done"
	}
	return string(b.State)
}

// Skipped prints the paths that a search left out, and the excludes that matched nothing.
func (p *Printer) Skipped(found external.Findings) {
	const most = 50
	for _, glob := range found.IdleExcludes {
		p.Stderr.Say("warning: --exclude %s matches nothing", glob)
	}
	for _, skip := range found.Skipped[:min(len(found.Skipped), most)] {
		p.Stderr.Say("skipped %s: %s", skip.Path, skip.Reason)
	}
	if more := len(found.Skipped) - most; more > 0 {
		p.Stderr.Say("skipped %d more, which --json lists", more)
	}
}
