package auto_test

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/pkg/auto"
	"github.com/tamp/tamp/pkg/store"
)

func TestGateAtEachLimit(t *testing.T) {
	gate := auto.Gate{MinSize: 1000, MinGain: 400, MinRatio: 2, CoolDown: time.Minute}
	for _, c := range []struct {
		trigger                   auto.Trigger
		before, live, freed, disk int64
		since                     time.Duration
		want                      auto.Decision
	}{
		{auto.TriggerThreshold, 1000, 500, 400, 500, time.Minute, auto.Decision{}},
		{auto.TriggerThreshold, 1000, 0, 1000, 500, auto.Never, auto.Decision{}},
		{auto.TriggerPeriod, 1000, 600, 400, 500, time.Minute, auto.Decision{}},
		{auto.TriggerRequest, 0, 0, 0, 0, 0, auto.Decision{}},
		{auto.TriggerPeriod, 999, 400, 400, 500, time.Minute, auto.Decision{Reason: auto.ReasonSize, Detail: "the store has 999 B, less than the minimum of 1000 B"}},
		{auto.TriggerPeriod, 1000, 500, 399, 500, time.Minute, auto.Decision{Reason: auto.ReasonGain, Detail: "a compaction would free 399 B, less than the minimum of 400 B"}},
		{auto.TriggerPeriod, 1000, 500, 0, 500, time.Minute, auto.Decision{Reason: auto.ReasonGain, Detail: "a compaction would free nothing"}},
		{auto.TriggerSnapshot, 1000, 503, 400, 500, time.Minute, auto.Decision{Reason: auto.ReasonRatio, Detail: "the store is 1.99 times its live size, less than the minimum of 2"}},
		{auto.TriggerPeriod, 1000, 500, 400, 500, 59 * time.Second, auto.Decision{Reason: auto.ReasonCoolDown, Detail: "the last compaction ended 59s ago, within the cool-down of 1m0s"}},
		{auto.TriggerPeriod, 1000, 500, 400, 499, time.Minute, auto.Decision{Reason: auto.ReasonDisk, Detail: "a compaction needs 500 B of free disk and there is 499 B; make room"}},
	} {
		e := store.Estimate{Before: c.before, Live: c.live, Freed: c.freed, Scratch: 500, FreeDisk: c.disk}
		if got := gate.Decide(c.trigger, e, c.since); got != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestMoreGarbageTimeOrDiskNeverCloseTheGate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := func(name string) int64 { return rapid.Int64Range(0, 100).Draw(t, name) }
		gate := auto.Gate{MinSize: n("size"), MinGain: n("gain"), MinRatio: 1 + float64(n("ratio"))/20, CoolDown: time.Duration(n("cool"))}
		e := store.Estimate{Live: n("live"), Freed: n("freed"), Scratch: n("scratch"), FreeDisk: n("disk")}
		e.Before = e.Live + e.Freed
		since, garbage, more := time.Duration(n("since")), n("garbage"), e
		more.Before, more.Freed, more.FreeDisk = e.Before+garbage, e.Freed+garbage, e.FreeDisk+n("more disk")
		if d := gate.Decide(auto.TriggerThreshold, more, since+time.Duration(n("later"))); d.Declined() && !gate.Decide(auto.TriggerThreshold, e, since).Declined() {
			t.Fatal(d)
		}
	})
}

func TestBadConfigIsRefused(t *testing.T) {
	for _, cfg := range []auto.Config{
		{Period: -1}, {Request: store.Request{Mode: "squash"}}, {Gate: &auto.Gate{MinSize: -1}}, {Gate: &auto.Gate{MinGain: -1}},
		{Gate: &auto.Gate{CoolDown: -1}}, {Gate: &auto.Gate{MinRatio: 0.5}}, {Gate: &auto.Gate{MinRatio: math.NaN()}},
	} {
		if _, err := auto.New(&fake{}, cfg); store.CodeOf(err) != store.CodeInvalid {
			t.Errorf("%+v: got %v", cfg, err)
		}
	}
	if _, err := auto.New(nil, auto.Config{}); store.CodeOf(err) != store.CodeInvalid {
		t.Errorf("no store: got %v", err)
	}
}
