package levels

import (
	"time"

	"github.com/tamp/tamp/internal/format/tableopts"
)

// Pick is the leading runs that a compaction takes. The zero Pick takes nothing.
type Pick struct {
	Runs   int
	Output int
	// PerFile is set when some files of the top level are each rewritten alone.
	PerFile bool
}

func (l Levels) take(runs int) Pick {
	if runs == len(l.Runs) {
		return Pick{Runs: runs, Output: l.Top}
	}
	return Pick{Runs: runs, Output: l.Runs[runs].Level() - 1}
}

// Strategy picks the ordinary compactions of one tree.
type Strategy struct {
	Options *tableopts.Options
	// LastFull is when all runs were last picked, or zero.
	LastFull time.Time
	// idle counts the triggers since a gentle strategy last forced level 0 up.
	idle int64
}

// Pick is universal compaction, and failing that in some modes, all of level 0.
func (s *Strategy) Pick(l Levels, now time.Time) Pick {
	pick := s.universal(l, now)
	if pick.Runs == 0 && s.forcesUp() && l.inLevel0() > 0 {
		pick = s.grow(l, l.inLevel0(), true)
	}
	if pick.Runs > 0 && pick.Runs == len(l.Runs) {
		s.LastFull = now
	}
	return pick
}

func (s *Strategy) forcesUp() bool {
	o := s.Options
	if !o.LookupMode() {
		return o.ForceUpLevel0
	}
	if o.Gentle {
		s.idle = (s.idle + 1) % o.GentleInterval
	}
	return s.idle == 0
}

func (s *Strategy) universal(l Levels, now time.Time) Pick {
	o, n := s.Options, len(l.Runs)
	if n >= 2 && s.earlyFull(l, now) {
		return l.take(n)
	}
	if int64(n) < o.Trigger {
		return Pick{}
	}
	if last := l.Runs[n-1].Size(); 100*(l.Files().Size()-last) > o.MaxSizeAmplification*last {
		return l.take(n)
	}
	if pick := s.grow(l, 1, false); pick.Runs > 0 || int64(n) == o.Trigger {
		return pick
	}
	return s.grow(l, n-int(o.Trigger)+1, true)
}

func (s *Strategy) earlyFull(l Levels, now time.Time) bool {
	total := l.Files().Size()
	incremental := total
	for _, top := range l.From(l.Top) {
		incremental -= top.Size()
	}
	return total < s.Options.TotalSizeThreshold || incremental > s.Options.IncrementalSizeThreshold || s.Overdue(l, now)
}

// Overdue is true when the optimization interval asks for a full compaction.
func (s *Strategy) Overdue(l Levels, now time.Time) bool {
	if s.Options.OptimizationInterval == 0 || len(l.Runs) < 2 {
		return false
	}
	last := s.LastFull
	for _, top := range l.From(l.Top) {
		for _, f := range top {
			if created := time.UnixMilli(f.Created); s.LastFull.IsZero() && created.After(last) {
				last = created
			}
		}
	}
	return now.Sub(last) >= s.Options.OptimizationInterval
}

// grow extends the first runs by those that are hardly larger than all before them.
// Once committed it also takes levels 0 and 1, so that the output is never level 0.
func (s *Strategy) grow(l Levels, runs int, committed bool) Pick {
	var size int64
	for _, r := range l.Runs[:runs] {
		size += r.Size()
	}
	for _, r := range l.Runs[runs:] {
		similar := float64(r.Size()) <= float64(size)*float64(100+s.Options.SizeRatio)/100
		if !similar && (!committed || r.Level() > 1) {
			break
		}
		size, runs, committed = size+r.Size(), runs+1, true
	}
	if !committed {
		return Pick{}
	}
	return l.take(runs)
}
