package levels

import (
	"time"

	"github.com/tamp/tamp/internal/format/tableopts"
)

// Pick says how many of the newest runs a compaction takes, and to which level it writes.
// The zero Pick takes nothing.
type Pick struct {
	Runs   int
	Output int
	// PerFile is set when some files of the top level are each rewritten alone.
	PerFile bool
}

// take picks the newest runs. The output is the level just above the first run that is
// left, or the top level if none is left.
func (l Levels) take(runs int) Pick {
	if runs == len(l.Runs) {
		return Pick{Runs: runs, Output: l.Top}
	}
	return Pick{Runs: runs, Output: l.Runs[runs].Level() - 1}
}

// TakeUpTo picks the runs of a level and those above it.
func (l Levels) TakeUpTo(level int) Pick { return l.take(len(l.Runs) - len(l.From(level+1))) }

// Strategy picks the ordinary compactions of one tree.
type Strategy struct {
	Options *tableopts.Options
	// LastFull is when all runs were last picked, or zero.
	LastFull time.Time
	// sinceForced counts the triggers since a gentle strategy last forced level 0 up.
	sinceForced int64
}

// Pick chooses runs by the rules of universal compaction. If those choose nothing and the
// options force level 0 up, it picks all of level 0.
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

// forcesUp reports whether level 0 must be compacted although no other rule asks for it. A
// gentle strategy says so only once in GentleInterval calls.
func (s *Strategy) forcesUp() bool {
	o := s.Options
	if !o.LookupMode() {
		return o.ForceUpLevel0
	}
	if o.Gentle {
		s.sinceForced = (s.sinceForced + 1) % o.GentleInterval
	}
	return s.sinceForced == 0
}

// universal applies the rules of universal compaction in order: an early full compaction,
// size amplification, size ratio, and the number of runs.
func (s *Strategy) universal(l Levels, now time.Time) Pick {
	o := s.Options
	n := len(l.Runs)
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

// earlyFull reports whether a size threshold or the optimization interval asks for a full
// compaction.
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

// grow extends a pick of the newest runs by each next run that is at most SizeRatio
// percent larger than all before it. It picks nothing unless accepted is set or it has
// added a run. From then on it also takes levels 0 and 1, so that the output is never
// level 0.
func (s *Strategy) grow(l Levels, runs int, accepted bool) Pick {
	var size int64
	for _, r := range l.Runs[:runs] {
		size += r.Size()
	}
	for _, r := range l.Runs[runs:] {
		similar := float64(r.Size()) <= float64(size)*float64(100+s.Options.SizeRatio)/100
		if !similar && (!accepted || r.Level() > 1) {
			break
		}
		size += r.Size()
		runs++
		accepted = true
	}
	if !accepted {
		return Pick{}
	}
	return l.take(runs)
}
