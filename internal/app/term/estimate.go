package term

import (
	"fmt"

	"github.com/tamp/tamp/pkg/store"
)

// estimateTable prints the result of a dry run. listAll is the command that lists the stores
// which r leaves out.
func (s *Screen) estimateTable(r Report, listAll string) {
	rows := [][]Cell{{Left("STORE"), Right("SIZE"), Right("WOULD FREE"), Right("WOULD WRITE"), Right("SCRATCH"), Left("")}}
	var notes []string
	var anyInUse, isTotal bool
	row := func(name string, e store.Estimate, remark Cell) {
		freed := SizeOf(e.Freed, e.Before)
		anyInUse = anyInUse || e.InUse
		if e.LowerBound {
			freed = "at least " + freed
		} else if e.InUse || isTotal && anyInUse {
			freed = "about " + freed
		}
		if e.InUse {
			notes = append(notes, name+": the store is in use, so its figures are estimates")
		}
		if e.Note != "" {
			notes = append(notes, name+": "+e.Note)
		}
		if e.Refusal != "" {
			notes = append(notes, name+": a real run would be refused: "+e.Refusal)
		}
		if e.Linked > 0 {
			notes = append(notes, name+": after a rewrite, hard links or symbolic links would keep "+Size(e.Linked)+" of the old files on disk")
		}
		rows = append(rows, []Cell{Left(name), Right(Size(e.Before)), Right(freed), Right(Size(e.Written)), Right(Size(e.Scratch)), remark})
	}
	for _, b := range r.Results {
		switch name, e, none := r.Name(b.Bucket, b.Executor), b.Estimate, Right("-"); {
		case e == nil:
			rows = append(rows, []Cell{Left(name), none, none, none, none, Left(unfinished(b)).in(stateStyle(b.State))})
		case wouldNotFit(*e):
			row(name, *e, Left("would not fit: only "+Size(e.FreeDisk)+" of disk is free").in(Red))
		case e.Refusal != "":
			row(name, *e, Left("would be refused").in(Red))
		case e.InPlace:
			row(name, *e, Left("would be shrunk in place"))
		case e.Written == 0 && e.Freed == 0 && e.Live < e.Before:
			row(name, *e, Left(fmt.Sprintf("left alone, with %.0f%% garbage", 100*float64(e.Before-e.Live)/float64(e.Before))).in(dim))
		case e.Written == 0 && e.Freed == 0:
			row(name, *e, Left("left alone").in(dim))
		default:
			row(name, *e, Left(""))
		}
	}
	if b := r.Bytes; r.Buckets.Total > 1 {
		isTotal = true
		row("total", store.Estimate{Before: b.Before, Freed: b.Before - b.After, Written: b.Written, Scratch: b.Scratch, LowerBound: b.LowerBound}, Left(""))
	}
	s.Table(rows)
	s.Say("")
	for _, note := range notes {
		s.Say("%s", note)
	}
	if more := r.Buckets.Total - len(r.Results); more > 0 {
		s.Say("The total includes %d more, which `%s` lists for ten minutes.", more, listAll)
	}
	s.Say("This was a dry run; nothing was changed.")
}

// wouldNotFit reports whether free space is what keeps a job from running. Any other refusal comes
// first, because making room would not lift it. Without a code, only the figures can tell.
func wouldNotFit(e store.Estimate) bool {
	if e.RefusalCode != "" {
		return e.RefusalCode == store.CodeNoSpace
	}
	return e.Scratch > e.FreeDisk
}
