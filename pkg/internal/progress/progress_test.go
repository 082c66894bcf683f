package progress

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

func TestMeterReportsAtItsSteps(t *testing.T) {
	for name, test := range map[string]struct {
		newMeter   func(func(store.Progress)) *Meter
		total      int64
		adds, want []int64
	}{
		"every call":       {New, 10, []int64{1, 0, 20}, []int64{0, 1, 1, 10, 10}},
		"every thousandth": {NewThrottled, 10_000, []int64{10, 1, 10, 1}, []int64{0, 11, 22, 10_000}},
		"every mebibyte":   {NewThrottled, 1 << 40, []int64{1 << 20, 1}, []int64{0, 1<<20 + 1, 1 << 40}},
		"the end, once":    {NewThrottled, 10_000, []int64{9_999, 1, 1}, []int64{0, 9_999, 10_000}},
		"an empty phase":   {NewThrottled, 0, []int64{1}, []int64{0}},
	} {
		var got []int64
		meter := test.newMeter(func(p store.Progress) { got = append(got, p.Done) })
		meter.Begin(store.PhaseScan, test.total)
		for _, n := range test.adds {
			meter.Add(n)
		}
		meter.Finish()
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: reported %v, want %v", name, got, test.want)
		}
	}
}

func TestPollerFollowsItsCounterUntilStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []store.Progress
		var counter atomic.Int64
		counter.Store(1000)
		poller := StartPoller(func(p store.Progress) { got = append(got, p) })
		poller.BeginPolling(store.PhaseCompact, 100, counter.Load, 10)
		for _, rise := range []int64{5, 0, 50} {
			counter.Add(rise)
			time.Sleep(pollInterval)
			synctest.Wait()
		}
		poller.Reach(20)
		poller.Reach(200)
		poller.Wait("disk")
		poller.Wait("disk")
		poller.Begin(store.PhaseVerify, 7)
		time.Sleep(pollInterval)
		poller.Stop()
		poller.Reach(7)
		poller.Wait("late")
		poller.Begin(store.PhaseScan, 1)

		want := []store.Progress{
			{Phase: store.PhaseCompact, Total: 100},
			{Phase: store.PhaseCompact, Total: 100, Done: 50},
			{Phase: store.PhaseCompact, Total: 100, Done: 99},
			{Phase: store.PhaseCompact, Total: 100, Done: 100},
			{Phase: store.PhaseCompact, Total: 100, Done: 100, Waiting: "disk"},
			{Phase: store.PhaseVerify, Total: 7},
		}
		if !slices.Equal(got, want) {
			t.Errorf("reported %+v, want %+v", got, want)
		}
	})
}
