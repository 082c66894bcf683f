package store

import (
	"context"
	"time"
)

// Store is one compactable store. Its methods are safe for concurrent use.
type Store interface {
	// Compact rewrites the store's files and changes none of its content,
	// however it ends. It returns only when the engine's work has really
	// ended, also after ctx is cancelled. A call made while another is running
	// fails with CodeBusy.
	Compact(ctx context.Context, req Request) (Result, error)

	// Estimate predicts what Compact would do, and writes nothing.
	Estimate(ctx context.Context, req Request) (Estimate, error)
}

// Phase is the part of a job that is running.
type Phase string

// The phases of a job. An engine skips those that it does not need, and may
// return to one.
const (
	PhaseFlush    Phase = "flush"
	PhaseScan     Phase = "scan"
	PhaseCompact  Phase = "compact"
	PhaseVerify   Phase = "verify"
	PhaseSnapshot Phase = "snapshot"
)

// Progress says how far the current phase has come.
type Progress struct {
	Phase Phase `json:"phase,omitempty"`
	// Done and Total are bytes. Done never falls within a phase and never
	// exceeds Total. Total is 0 while it is unknown.
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
	// Waiting is the reason why the job is not making progress. It is empty while the job
	// works.
	Waiting string `json:"waiting,omitempty"`
}

// Result is what a finished job did. Sizes are the summed lengths of the
// engine's own files, in bytes.
type Result struct {
	Before int64 `json:"before"`
	After  int64 `json:"after"`
	// Written counts new table or page bytes.
	Written int64 `json:"written"`
	// Pinned is dead space that an open iterator, snapshot or transaction still
	// holds. It is part of After, and so never counts as freed.
	Pinned int64 `json:"pinned,omitempty"`
	// Linked is the size of replaced files that stay on a disk, because they have
	// other hard links or were symbolic links. It is part of After, like Pinned.
	Linked   int64         `json:"linked,omitempty"`
	Duration time.Duration `json:"duration_ns"`
	// Pause is the longest time for which the job held the owner's writers back.
	Pause time.Duration `json:"pause_ns,omitempty"`
	// Downtime is how long the store's service was down for the job, from the
	// beginning of its stop command until it was ready again.
	Downtime time.Duration `json:"downtime_ns,omitempty"`
	// Digest is the digest of all content, found equal before and after. It is
	// set when Request.Verify is.
	Digest string `json:"digest,omitempty"`
	// Snapshot is the id of the confirmed snapshot that holds a hosted bucket's new files.
	Snapshot int64 `json:"snapshot,omitempty"`
	// Output is where the compacted store was written, if that is not in the place of the
	// original. After is then the size of the output, and nothing has been freed yet.
	Output string `json:"output,omitempty"`
	// Skipped is why the store was left alone, or empty if it was rewritten.
	Skipped string `json:"skipped,omitempty"`
	// Members are the replicas of a store that is a whole cluster. Pause is then the
	// longest of theirs.
	Members []Member `json:"members,omitempty"`
	// Notes name what the job could not do, and why.
	Notes []string `json:"notes,omitempty"`
}

// Freed is the space given back. It is negative when the store grew, as it
// can under live writes or in a migration to a looser layout.
func (r Result) Freed() int64 { return r.Before - r.After }

// Estimate is what a job would do, in bytes.
type Estimate struct {
	Before int64 `json:"before"`
	// Live is the part of Before that is not garbage, whether or not the job would
	// free the rest. A half-empty page counts as half.
	Live    int64 `json:"live"`
	Freed   int64 `json:"freed"`
	Written int64 `json:"written"`
	// Scratch is the least free disk space that the job needs. FreeDisk is the free space
	// that the disk has now.
	Scratch  int64 `json:"scratch"`
	FreeDisk int64 `json:"free_disk"`
	// LowerBound is set when the job may free much more than Freed.
	LowerBound bool `json:"lower_bound,omitempty"`
	// Linked is the size of the files that a rewrite would replace and that links
	// would keep on a disk. Freed and Scratch allow for it.
	Linked int64 `json:"linked,omitempty"`
	// Refusal is the reason why the job would be refused now, or empty. The other fields
	// describe the job as it would run once that cause is removed.
	Refusal string `json:"refusal,omitempty"`
	// RefusalCode is the kind of that refusal, and Remedy the way out if one is known. An
	// older executor sets neither.
	RefusalCode Code   `json:"refusal_code,omitempty"`
	Remedy      Remedy `json:"remedy,omitzero"`
	// InPlace is set when a bbolt file would be shrunk within its own bytes, and not copied.
	InPlace bool `json:"in_place,omitempty"`
	// InUse is set when another process has the store open. The figures are then less exact.
	InUse bool `json:"in_use,omitempty"`
	// LogGarbage is, for a store in use, the garbage in its write-ahead logs. A running owner
	// keeps those files for reuse, so only a compaction of the closed store frees it.
	LogGarbage int64 `json:"log_garbage,omitempty"`
	// Note says what else would free space, if anything is known to.
	Note string `json:"note,omitempty"`
}

// SetRefusal records that the job would be refused with err. It does nothing if err is nil.
func (e *Estimate) SetRefusal(err error) {
	if err == nil {
		return
	}
	e.Refusal = err.Error()
	e.RefusalCode = CodeOf(err)
	e.Remedy = RemedyOf(err)
}
