package term

import (
	"fmt"
	"strconv"
	"time"

	"github.com/tamp/tamp/pkg/messages"
)

func Schedule(item messages.Policy) string {
	switch {
	case item.Cron == "":
		return fmt.Sprintf("at %.4g%% garbage, measured every %s", 100*item.MinGarbage, Duration(time.Duration(item.Every)))
	case item.Window == 0:
		return item.Cron + " " + item.TimeZone
	}
	return fmt.Sprintf("%s %s for %s", item.Cron, item.TimeZone, Duration(time.Duration(item.Window)))
}

func (p *Printer) Policies(all []messages.PolicyStatus) {
	rows := [][]Cell{{Left("POLICY"), Left("WORK"), Left("WHEN"), Left("NEXT"), Left("LAST RUN"), Right("MISSED")}}
	var notes []string
	for _, item := range all {
		last := Left("-")
		if len(item.Runs) > 0 && item.Runs[0].Missed != "" {
			last = Left("missed").in(Red)
		} else if len(item.Runs) > 0 {
			last = Left(fmt.Sprintf("%s %s", item.Runs[0].Operation, item.Runs[0].State)).in(stateStyle(item.Runs[0].State))
		}
		rows = append(rows, []Cell{Left(item.Name), Left(fmt.Sprintf("%s %s", item.Mode, item.Scope)), Left(Schedule(item.Policy)), Left(Timestamp(item.Due)), last, Right(strconv.Itoa(item.Missed))})
		if item.Waiting != "" {
			notes = append(notes, fmt.Sprintf("%s is held up: %s", item.Name, item.Waiting))
		}
		for _, run := range item.Runs {
			if run.Missed != "" {
				notes = append(notes, fmt.Sprintf("%s missed %s: %s", item.Name, Timestamp(run.Due), run.Missed))
			}
		}
	}
	if p.Stdout.Table(rows); len(notes) > 0 {
		p.Stdout.Say("")
	}
	for _, note := range notes {
		p.Stdout.Say("%s", note)
	}
}
