package external

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/pkg/store"
)

var errInUse = store.WithRemedy(store.Errorf(store.CodeLocked, "the store is open in another process; stop that process first"),
	store.Remedy{Kind: store.RemedyStopOwner})

// underHooks turns the estimate of compacting the closed store into that of the job which the
// store's hooks would do.
func (s *Store) underHooks(e store.Estimate, req store.Request) store.Estimate {
	switch {
	case s.Hooks.Run != "":
		job := withoutLogs(e, req)
		if job.Freed == 0 && req.MinGarbage == 0 {
			job.Note = strings.TrimSuffix("with no minimum of garbage, the run command would be run all the same; "+job.Note, "; ")
		}
		return job
	case s.Hooks.Staged:
		return s.withinBudget(e, req)
	case s.Hooks.Stop == "" && e.InUse && (e.Written > 0 || e.Freed != 0 || req.MinGarbage == 0):
		e.SetRefusal(errInUse)
	}
	return e
}

// withoutLogs returns the estimate of a job that leaves the owner's logs alone, and to which
// the needs and refusals of a closed compaction do not apply.
func withoutLogs(e store.Estimate, req store.Request) store.Estimate {
	job := store.Estimate{Before: e.Before, Live: min(e.Live+e.LogGarbage, e.Before), FreeDisk: e.FreeDisk, InUse: e.InUse, Note: e.Note}
	if e.Freed > e.LogGarbage && float64(job.Before-job.Live) >= req.MinGarbage*float64(job.Before) {
		job.Freed = e.Freed - e.LogGarbage
		job.Written = e.Written
	}
	if e.LogGarbage > 0 { // The engine's note may be about the logs.
		job.Note = ""
	}
	if e.LogGarbage > e.Before/10 {
		job.Note = fmt.Sprintf("its logs hold another %s of garbage, which only a compaction of the closed store frees", humanize.Bytes(uint64(e.LogGarbage)))
	}
	return job
}

// withinBudget returns the estimate of one round of staging. It knows no single table, so it
// assumes that a budget which is too small frees its share of the garbage.
func (s *Store) withinBudget(e store.Estimate, req store.Request) store.Estimate {
	job := withoutLogs(e, req)
	if budget := min(s.Hooks.Budget.Of(e.Before), e.FreeDisk/2); job.Written > budget {
		job.Freed = int64(float64(job.Freed) * float64(budget) / float64(job.Written))
		job.Written = budget
		job.Note = "the budget does not cover all of its garbage, so these figures are rough; a dry run of staging reads every table"
	}
	job.Scratch = job.Written
	if _, kind, _ := recognize(s.path); kind == store.Bolt {
		job.SetRefusal(errNotStageable)
	} else if e.RefusalCode != store.CodeNoSpace {
		job.Refusal, job.RefusalCode, job.Remedy = e.Refusal, e.RefusalCode, e.Remedy
	}
	return job
}
