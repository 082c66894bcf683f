// Package trim stages smaller replacements for a Pebble store's tables while its owner runs. It
// takes no lock of the store's, and changes none of its files.
//
// A replacement is its original without the entries that no read can ever see again. Those that
// stay keep their sequence numbers, so it can stand wherever the original stands by then. A job
// surveys every table (table.go, scan.go), chooses those that free the most for each byte written
// (this file), and writes and checks their replacements (write.go, compare.go). The rules that make
// this safe are in docs/design/staging.md.
package trim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/internal/progress"
	"github.com/tamp/tamp/pkg/lsm/internal/sst"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

// job is one run of staging.
type job struct {
	staged.Order
	pacer *ratelimit.Pacer
	meter *progress.Meter
	cache *tableCache

	// These describe the version that was read last.
	dir     pebbledir.Dir
	version pebbledir.Version
	levels  levels

	plan staged.Plan
	// replaced holds the plan's replacements by their tables, and staged is the size of their files.
	replaced map[uint64]staged.Replacement
	staged   int64
	nextSave time.Time

	surveys map[uint64]survey
	written int64
	// unsteady counts the tables that were given up because those above them kept changing.
	unsteady int
	notes    []string
}

// Stage carries out an order. After an error, the work that is finished stays staged.
func Stage(ctx context.Context, order staged.Order) (store.Staging, error) {
	j := &job{
		Order: order, pacer: ratelimit.New(order.Rate), meter: progress.NewThrottled(order.OnProgress),
		cache:    &tableCache{dir: order.Path, open: map[uint64]*openTable{}},
		replaced: map[uint64]staged.Replacement{}, surveys: map[uint64]survey{}, nextSave: time.Now().Add(saveEvery),
	}
	defer j.cache.closeUnless(func(*openTable) bool { return false })
	if err := j.resume(ctx); err != nil {
		return store.Staging{}, err
	}
	err := j.run(ctx)
	if err == nil {
		err = j.refresh(ctx)
	}
	if reason := staged.Reason(err); reason != "" {
		j.plan.Replacements = nil
		err = store.Errorf(store.CodeBusy, "staging cannot go on, because %s; run it again", reason)
	}
	if err := cmp.Or(err, j.finish()); err != nil {
		return store.Staging{}, err
	}
	return j.report()
}

// resume reads the store's version, and keeps what is still valid of an earlier run's work.
func (j *job) resume(ctx context.Context) (err error) {
	hadWork := j.Folder.Size() > 0
	if j.plan, err = j.Folder.Load(); err == nil {
		err = j.refresh(ctx)
	}
	if reason := staged.Reason(err); reason != "" {
		if hadWork || len(j.plan.Replacements) > 0 {
			j.notes = append(j.notes, "the earlier staged work is of no use, because "+reason)
		}
		j.plan = staged.Plan{}
		err = j.refresh(ctx)
	}
	if err != nil {
		return err
	}
	// The files are read in full now, while the owner runs, and need not be when they are applied.
	valid := staged.Valid(j.plan.Replacements, j.version, func(r staged.Replacement) bool {
		if r.File != nil {
			r.File.Stamp, _ = disk.Stamp(j.Folder.TablePath(r.Table))
		}
		return ctx.Err() != nil || j.Folder.MatchesChecksum(r)
	})
	if err := cmp.Or(ctx.Err(), j.keep(valid)); err != nil || j.DryRun {
		return err
	}
	return j.Folder.RemoveOthers(valid, time.Time{})
}

// run surveys the tables, and stages the best of them.
func (j *job) run(ctx context.Context) error {
	tables := slices.DeleteFunc(j.levels.oldestFirst(), func(t pebbledir.Table) bool { return j.isReplaced(t.Number) })
	var total int64
	for _, t := range tables {
		total += int64(t.Size)
	}
	j.meter.Begin(store.PhaseScan, total)
	for _, t := range tables {
		err := j.withTable(ctx, t.Number, func(t pebbledir.Table) error { return j.surveyTable(ctx, t) })
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		j.meter.Add(int64(t.Size))
	}
	j.meter.Finish()

	chosen, withTombstones, err := j.choose(tables)
	if err != nil {
		return err
	}
	total = 0
	for _, number := range slices.Concat(chosen, withTombstones) {
		total += j.surveys[number].size
	}
	j.meter.Begin(store.PhaseCompact, total)
	for i, number := range slices.Concat(chosen, withTombstones) {
		err := j.withTable(ctx, number, func(t pebbledir.Table) error {
			if i >= len(chosen) {
				if err := j.surveyTable(ctx, t); err != nil {
					return err
				}
			}
			return j.stageTable(ctx, t)
		})
		if err := cmp.Or(err, ctx.Err(), j.saveIfDue()); err != nil {
			return err
		}
		j.meter.Add(j.surveys[number].size)
	}
	j.meter.Finish()
	return nil
}

func (j *job) isReplaced(number uint64) bool {
	_, replaced := j.replaced[number]
	return replaced
}

// choose returns the tables to stage within the budget, those that free the most for each byte
// written first. The tables with tombstones to spare come after them, from the oldest on: their
// tombstones can go only once the tables under them are staged.
func (j *job) choose(oldestFirst []pebbledir.Table) (chosen, withTombstones []uint64, err error) {
	room, err := j.room()
	if err != nil {
		return nil, nil, err
	}
	candidates := slices.DeleteFunc(slices.Clone(oldestFirst), func(t pebbledir.Table) bool {
		s, surveyed := j.surveys[t.Number]
		return !surveyed || !s.worthReplacing(s.remaining()) || j.obstacle(t) != ""
	})
	keptShare := func(t pebbledir.Table) float64 {
		return float64(j.surveys[t.Number].remaining()) / float64(max(t.Size, 1))
	}
	slices.SortStableFunc(candidates, func(a, b pebbledir.Table) int { return cmp.Compare(keptShare(a), keptShare(b)) })
	taken := map[uint64]bool{}
	for _, t := range candidates {
		if s := j.surveys[t.Number]; s.remaining() <= room {
			room -= s.remaining()
			taken[t.Number] = true
			if s.keptTombstones == 0 {
				chosen = append(chosen, t.Number)
			}
		}
	}
	for _, t := range oldestFirst {
		s := j.surveys[t.Number]
		mayGain := s.worthReplacing(s.remaining() - s.bytesOf(s.keptTombstones))
		if s.keptTombstones > 0 && (taken[t.Number] || mayGain && j.obstacle(t) == "") {
			withTombstones = append(withTombstones, t.Number)
		}
	}
	return chosen, withTombstones, nil
}

// obstacle returns the reason why a table cannot be replaced, or the empty string.
func (j *job) obstacle(t pebbledir.Table) string {
	switch {
	case t.Virtual():
		return "are virtual"
	case len(t.BlobReferences) > 0:
		return "keep values in blob files"
	case j.surveys[t.Number].unbounded:
		return "have ranges beyond their bounds"
	case disk.Linked(sst.Path(j.Path, t.File)):
		return "have other links, as in a checkpoint, which would keep their space"
	}
	return ""
}

// budget returns the most that the staged files may take: the order's budget, or half of what
// would be free without any staged work.
func (j *job) budget() (int64, error) {
	free, err := disk.Free(j.Path)
	budget := j.Budget.Of(j.Size)
	if j.Budget.Bytes > 0 {
		budget -= j.StagedElsewhere
	}
	if j.DryRun {
		free += j.Folder.Size() - j.StagedElsewhere
	} else {
		free += j.staged
	}
	return max(min(budget, (free-j.StagedElsewhere)/2), 0), err
}

// room returns how much more may be staged.
func (j *job) room() (int64, error) {
	budget, err := j.budget()
	return max(budget-j.staged, 0), err
}

// stageTable stages the replacement of a surveyed table, if that is worth it and fits.
func (j *job) stageTable(ctx context.Context, t pebbledir.Table) error {
	s := j.surveys[t.Number]
	room, err := j.room()
	if err != nil || !s.worthReplacing(s.remaining()) || s.remaining() > room {
		return err
	}
	if j.DryRun {
		j.written += s.remaining()
		j.add(replacementFor(t, s, &staged.File{Size: s.remaining()}))
		return nil
	}
	r, err := j.writeReplacement(ctx, t, room)
	switch {
	case errors.Is(err, errOverBudget):
		return nil
	case err != nil:
		return err
	case r == nil:
		s.overrated = true
		j.surveys[t.Number] = s
	default:
		j.add(*r)
	}
	return nil
}

// finish saves the plan, or removes the folder if nothing is staged.
func (j *job) finish() error {
	if j.DryRun {
		return nil
	}
	if len(j.plan.Replacements) > 0 {
		return j.save()
	}
	_, err := j.Folder.Remove(time.Time{})
	return err
}

// report sums up what is staged, and what is left.
func (j *job) report() (report store.Staging, err error) {
	report = staged.Summary(j.plan.Replacements)
	report.Size = j.Size
	report.Written = j.written
	report.Notes = j.notes
	if report.Budget, err = j.budget(); err != nil {
		return store.Staging{}, err
	}
	left := j.leftOver()
	report.Left = left.garbage
	report.Notes = append(report.Notes, left.notes(report)...)
	if j.unsteady > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("%d tables were passed over, because the owner kept replacing the tables above them", j.unsteady))
	}
	return report, nil
}
