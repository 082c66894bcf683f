package term

import (
	"fmt"
	"time"

	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// StagingStep is what a command has done about staged work.
type StagingStep string

// These are the steps.
const (
	WouldStage StagingStep = "dry_run"
	Staged     StagingStep = "stage"
	Applied    StagingStep = "apply"
	Discarded  StagingStep = "discard"
)

// StagingReport is the result of `tamp stage` or `tamp apply`.
type StagingReport struct {
	Step    StagingStep     `json:"step"`
	Stores  []StagedStore   `json:"stores"`
	Skipped []external.Skip `json:"skipped"`
	Error   *messages.Error `json:"error,omitempty"`
}

// StagedStore is one store of a StagingReport.
type StagedStore struct {
	Path string `json:"path"`
	store.Staging
}

// Staging prints a report.
func (p *Printer) Staging(r StagingReport) {
	if p.JSON {
		PrintJSON(p, r)
		return
	}
	var frees int64
	for _, s := range r.Stores {
		frees += s.Frees
		p.Stdout.Say("%s: %s", s.Path, describeStep(r.Step, s.Staging))
		if s.Left > 0 {
			p.Stdout.Say("%s: about %s of garbage is left for another round, because the budget and the free space allowed this store only %s", s.Path, Size(s.Left), Size(s.Budget))
		}
		if s.Digest != "" {
			p.Stdout.Say("%s: verified, same digest before and after: %s", s.Path, s.Digest)
		}
		for _, note := range s.Notes {
			p.Stdout.Say("%s: %s", s.Path, note)
		}
	}
	switch {
	case r.Error != nil:
	case r.Step == WouldStage:
		p.Stdout.Say("This was a dry run; nothing was changed.")
	case r.Step == Staged && frees > 0:
		p.Stdout.Say("To free %s, run `tamp apply` on the same paths while the owner is stopped.", Size(frees))
	case r.Step == Applied && len(r.Stores) == 0:
		p.Stdout.Say("There is no Pebble store here, so nothing is staged.")
	}
}

// describeStep says what a step has done to one store.
func describeStep(step StagingStep, s store.Staging) string {
	tables := Count(s.Tables, "table")
	switch {
	case step == Discarded:
		return "removed " + Size(s.Staged) + " of staged work"
	case s.Stale != "":
		return "the staged work has gone stale and was not applied, because " + s.Stale
	case step == Applied && s.Frees < 0: // A note names the links that keep the old tables.
		return fmt.Sprintf("applied %s, which frees nothing and takes %s more disk", tables, Size(-s.Frees))
	case step == Applied && s.Tables > 0:
		return fmt.Sprintf("applied %s; the owner frees %s when it starts", tables, SizeOf(s.Frees, s.Size))
	case step == Applied && len(s.Notes) > 0: // A note says why.
		return "unchanged"
	case step == Applied:
		return "nothing is staged, so there is nothing to apply"
	case s.Tables == 0 && s.Left == 0:
		return "nothing is staged, because no table that can be replaced has enough garbage"
	case s.Tables == 0:
		return "nothing is staged"
	case step == WouldStage:
		return fmt.Sprintf("would stage %s in about %s of extra disk; an apply would then free about %s", tables, Size(s.Staged), SizeOf(s.Frees, s.Size))
	}
	return describeStaged(s)
}

// describeStaged says what an apply of the staged work would do.
func describeStaged(s store.Staging) string {
	if s.Stale != "" {
		return fmt.Sprintf("%s that cannot be applied, because %s; `tamp stage --discard` removes it", Size(s.Staged), s.Stale)
	}
	return fmt.Sprintf("%s staged in %s of extra disk; an apply would free %s", Count(s.Tables, "table"), Size(s.Staged), SizeOf(s.Frees, s.Size))
}

// ProgressLines returns a function that prints the progress of work that is no operation: a line
// for each phase, and one at each lineInterval within it.
func (p *Printer) ProgressLines(name string) func(store.Progress) {
	var m meter
	var printed line
	return func(progress store.Progress) {
		m = m.observe(progress, time.Now())
		if progress.Phase != printed.progress.Phase || time.Since(printed.at) >= lineInterval {
			p.Stderr.Say("%s: %s", name, m.describe())
			printed = line{progress: progress, at: time.Now()}
		}
	}
}
