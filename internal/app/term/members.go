package term

import (
	"fmt"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

// DescribeCluster prints what `tamp inspect` found in a store that is a whole cluster.
func (s *Screen) DescribeCluster(name string, info store.Info) {
	fmt.Fprintln(s, s.Paint(bold, text.Printable(name)))
	s.field("engine", "%s, in use", info.Engine)
	s.field("size", "%s", Size(info.Size))
	s.field("reclaimable", "about %s, not counting old revisions", SizeOf(info.Reclaimable, info.Size))
	for _, note := range info.Notes {
		s.field("note", "%s", note)
	}
	rows := [][]Cell{{Left("MEMBER"), Left("VERSION"), Right("SIZE"), Right("RECLAIMABLE"), Right("QUOTA"), Left("")}}
	for _, m := range info.Members {
		quota := "-"
		if m.Quota > 0 {
			quota = Size(m.Quota)
		}
		rows = append(rows, []Cell{Left(m.Name), Left(m.Version), Right(Size(m.Size)), Right(SizeOf(m.Reclaimable, m.Size)), Right(quota), memberRemark(m, "leader")})
	}
	s.Say("")
	s.Table(rows)
}

// memberEstimates prints the dry run of the one cluster in r.
func (s *Screen) memberEstimates(r Report) {
	rows := [][]Cell{{Left("MEMBER"), Right("SIZE"), Right("WOULD FREE"), Right("WOULD WRITE"), Left("")}}
	for _, m := range r.Members {
		var freed, written int64
		if m.Skipped == "" {
			freed = m.Reclaimable
			written = m.Size - m.Reclaimable
		}
		rows = append(rows, []Cell{Left(m.Name), Right(Size(m.Size)), Right(SizeOf(freed, m.Size)), Right(Size(written)), memberRemark(m, "leader")})
	}
	var notes []string
	for _, b := range r.Results {
		e := b.Estimate
		if e == nil {
			continue
		}
		freed := SizeOf(e.Freed, e.Before)
		if e.LowerBound {
			freed = "at least " + freed
		}
		rows = append(rows, []Cell{Left("total"), Right(Size(e.Before)), Right(freed), Right(Size(e.Written))})
		name := r.Name(b.Bucket, b.Executor)
		if e.Refusal != "" {
			notes = append(notes, name+": a real run would be refused: "+e.Refusal)
		}
		if e.Note != "" {
			notes = append(notes, name+": "+e.Note)
		}
	}
	s.Table(rows)
	s.Say("")
	for _, note := range notes {
		s.Say("%s", note)
	}
	s.Say("The figures are etcd's own estimates. This was a dry run; nothing was changed.")
}

// memberResults prints a table of the members of each store in r that is a whole cluster.
func (s *Screen) memberResults(r Report) {
	if len(r.Members) > 0 {
		s.memberTable("MEMBER", r.Members)
		return
	}
	for _, b := range r.Results {
		if b.Result != nil && len(b.Result.Members) > 0 {
			s.memberTable("MEMBER OF "+r.Name(b.Bucket, b.Executor), b.Result.Members)
		}
	}
}

// memberTable prints each member's sizes before and after a job, and its pause.
func (s *Screen) memberTable(heading string, members []store.Member) {
	rows := [][]Cell{{Left(heading), Right("BEFORE"), Right("AFTER"), Right("FREED"), Right("PAUSE"), Left("")}}
	for _, m := range members {
		row := sizeRow(m.Name, m.Size, m.After)
		remark := memberRemark(m, "was the leader")
		if m.After == 0 && m.Skipped == "" {
			row = []Cell{Left(m.Name), Right(Size(m.Size)), Right("-"), Right("-")}
			if m.Pause == 0 {
				remark = Left("not done")
			}
		}
		rows = append(rows, append(row, downtimeCell(m.Pause), remark))
	}
	s.Say("")
	s.Table(rows)
}

// memberRemark returns what is special about a member. leader is the wording for the member
// that led.
func memberRemark(m store.Member, leader string) Cell {
	var remarks []string
	style := dim
	if m.Leader {
		remarks = append(remarks, leader)
	}
	if m.Skipped != "" {
		remarks = append(remarks, "left alone: "+m.Skipped)
	} else if m.Learner {
		remarks = append(remarks, "learner")
	}
	if m.Alarm != "" {
		remarks = append(remarks, m.Alarm+" alarm")
		style = Red
	}
	return Left(strings.Join(remarks, "; ")).in(style)
}
