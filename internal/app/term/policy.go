package term

import (
	"fmt"
	"strconv"
	"time"

	"github.com/tamp/tamp/pkg/messages"
)

// Schedule says when a policy runs.
func Schedule(policy messages.Policy) string {
	switch {
	case policy.Cron == "":
		return fmt.Sprintf("at %.4g%% garbage, measured every %s", 100*policy.MinGarbage, Duration(time.Duration(policy.Every)))
	case policy.Window == 0:
		return policy.Cron + " " + policy.TimeZone
	}
	return fmt.Sprintf("%s %s for %s", policy.Cron, policy.TimeZone, Duration(time.Duration(policy.Window)))
}

// Policies prints a table of the policies, and then why any are held up or have missed a run.
func (p *Printer) Policies(all []messages.PolicyStatus) {
	rows := [][]Cell{{Left("POLICY"), Left("WORK"), Left("WHEN"), Left("NEXT"), Left("LAST RUN"), Right("MISSED")}}
	var notes []string
	for _, policy := range all {
		last := Left("-")
		if len(policy.Runs) > 0 && policy.Runs[0].Missed != "" {
			last = Left("missed").in(Red)
		} else if len(policy.Runs) > 0 {
			last = Left(fmt.Sprintf("%s %s", policy.Runs[0].Operation, policy.Runs[0].State)).in(stateStyle(policy.Runs[0].State))
		}
		rows = append(rows, []Cell{Left(policy.Name), Left(fmt.Sprintf("%s %s", policy.Mode, policy.Scope)), Left(Schedule(policy.Policy)), Left(Timestamp(policy.Due)), last, Right(strconv.Itoa(policy.Missed))})
		if policy.Waiting != "" {
			notes = append(notes, fmt.Sprintf("%s is held up: %s", policy.Name, policy.Waiting))
		}
		for _, run := range policy.Runs {
			if run.Missed != "" {
				notes = append(notes, fmt.Sprintf("%s missed %s: %s", policy.Name, Timestamp(run.Due), run.Missed))
			}
		}
	}
	p.Stdout.Table(rows)
	if len(notes) > 0 {
		p.Stdout.Say("")
	}
	for _, note := range notes {
		p.Stdout.Say("%s", note)
	}
}
