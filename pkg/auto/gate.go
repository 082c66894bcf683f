package auto

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/pkg/store"
)

// Trigger is the event that proposes a compaction.
type Trigger string

// The triggers.
const (
	TriggerRequest   Trigger = "request"   // a call of Compact, which is never declined, or a POST to the handler
	TriggerPeriod    Trigger = "period"    // Config.Period has passed; needs no ratio
	TriggerSnapshot  Trigger = "snapshot"  // AfterSnapshot was called
	TriggerThreshold Trigger = "threshold" // the regular check of the ratio
)

// Reason names the condition that declined a trigger.
type Reason string

// The reasons, in the order in which they are tested. A Store gives the first three, and a
// Gate the others.
const (
	ReasonWindow   Reason = "window" // Config.Window is closed
	ReasonVeto     Reason = "veto"   // Config.Veto returned an error or panicked
	ReasonBusy     Reason = "busy"   // a compaction is running
	ReasonSize     Reason = "min_size"
	ReasonGain     Reason = "min_gain"
	ReasonRatio    Reason = "min_ratio"
	ReasonCoolDown Reason = "cool_down"
	ReasonDisk     Reason = "free_disk"
)

// Decision says whether a trigger was declined, and why. The zero Decision means to compact.
type Decision struct {
	Reason Reason
	// Detail gives the figures behind Reason, for people.
	Detail string
}

// Declined reports whether the store is to be left alone.
func (d Decision) Declined() bool { return d.Reason != "" }

// Never stands for the time since the last compaction when there was none.
const Never time.Duration = math.MaxInt64

// Gate says when a compaction is worth its cost. A zero field sets no limit.
type Gate struct {
	// MinSize is the least size of the store, and MinGain the least that a
	// compaction would free, in bytes.
	MinSize, MinGain int64
	// MinRatio is the least file size divided by live size.
	MinRatio float64
	// CoolDown is the least time since the last compaction ended, even if it failed.
	CoolDown time.Duration
}

// DefaultGate compacts a store of 64 MiB or more when half of it is garbage, at
// most every ten minutes.
func DefaultGate() Gate {
	return Gate{MinSize: 64 << 20, MinGain: 16 << 20, MinRatio: 2, CoolDown: 10 * time.Minute}
}

// Decide says whether trigger should compact a store with the estimate e, whose
// last compaction ended sinceLast ago. It reads no clock and no disk.
func (g Gate) Decide(trigger Trigger, e store.Estimate, sinceLast time.Duration) Decision {
	ratio := ratioOf(e.Before, e.Live)
	switch {
	case trigger == TriggerRequest:
		return Decision{}
	case e.Before < g.MinSize:
		return decline(ReasonSize, "the store has %s, less than the minimum of %s", formatBytes(e.Before), formatBytes(g.MinSize))
	case e.Freed <= 0:
		return decline(ReasonGain, "a compaction would free nothing")
	case e.Freed < g.MinGain:
		return decline(ReasonGain, "a compaction would free %s, less than the minimum of %s", formatBytes(e.Freed), formatBytes(g.MinGain))
	case trigger != TriggerPeriod && ratio < g.MinRatio:
		return decline(ReasonRatio, "the store is %.2f times its live size, less than the minimum of %g", ratio, g.MinRatio)
	case sinceLast < g.CoolDown:
		return decline(ReasonCoolDown, "the last compaction ended %v ago, within the cool-down of %v", sinceLast.Round(time.Millisecond), g.CoolDown)
	case e.FreeDisk < e.Scratch:
		// The disk is tested last, so that only a compaction that would otherwise run warns of it.
		return decline(ReasonDisk, "a compaction needs %s of free disk and there is %s; make room", formatBytes(e.Scratch), formatBytes(e.FreeDisk))
	}
	return Decision{}
}

func (g Gate) validate() error {
	switch {
	case g.MinSize < 0 || g.MinGain < 0 || g.CoolDown < 0:
		return store.Errorf(store.CodeInvalid, "the gate %+v has a negative limit; use 0 for none", g)
	case g.MinRatio != 0 && !(g.MinRatio >= 1): // written so that NaN fails
		return store.Errorf(store.CodeInvalid, "a minimum ratio of %v is no file size divided by a live size; use 2 for half garbage", g.MinRatio)
	}
	return nil
}

func decline(reason Reason, format string, args ...any) Decision {
	return Decision{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// ratioOf divides whole by part. It counts 0 as 1, so that an empty store has a finite ratio.
func ratioOf(whole, part int64) float64 { return float64(max(whole, 1)) / float64(max(part, 1)) }

func formatBytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
