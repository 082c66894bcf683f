package term

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

func TestMeterGivesRateAndTimeLeftWithinAPhase(t *testing.T) {
	start := time.Now()
	var m meter
	for second, step := range []struct {
		progress store.Progress
		want     string
	}{
		{store.Progress{}, "start"},
		{store.Progress{Phase: store.PhaseCompact, Done: 10e6, Total: 95e6}, "compact 10 MB/95 MB  10 MB/s  9s left"},
		{store.Progress{Phase: store.PhaseCompact, Done: 30e6, Total: 95e6}, "compact 30 MB/95 MB  15 MB/s  5s left"},
		{store.Progress{Phase: store.PhaseCompact, Done: 30e6, Total: 95e6, Waiting: "disk"}, "compact waiting: disk"},
		{store.Progress{Phase: store.PhaseVerify, Done: 40e6}, "verify 40 MB  40 MB/s"},
		{store.Progress{Waiting: "starting the service"}, "waiting: starting the service"},
	} {
		m = m.observe(step.progress, start.Add(time.Duration(second)*time.Second))
		if m.describe() != step.want {
			t.Errorf("second %d: %q, want %q", second, m.describe(), step.want)
		}
	}
}

func TestTablesAlignAndEscapeNames(t *testing.T) {
	var out strings.Builder
	s := &Screen{file: os.Stdout, to: &out}
	s.Table([][]Cell{{Left("STORE"), Right("SIZE")}, {Left("日本"), Right("1 B")}, {Left("\x1b[2J\n"), Right("2 B")}})
	if want := "STORE      SIZE\n日本        1 B\n\\x1b[2J\\n   2 B\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestAnOperationIsShownWithItsFlagsAndTheWayOn(t *testing.T) {
	timedOut := messages.Operation{ID: "ID", State: messages.Failed, StopReason: messages.StopDeadline}
	timedOut.Executor = "e1"
	timedOut.Retry = "OLD"
	timedOut.Timeout = messages.Duration(time.Hour)
	for want, op := range map[string]messages.Operation{
		"  failed\n":                 {State: messages.Failed, StopReason: messages.StopFailure},
		"  cancelled\n":              {State: messages.Cancelled, StopReason: messages.StopCancel},
		" stopping after a cancel\n": {State: messages.Stopping, StopReason: messages.StopCancel},
		"no tracker is up":           {NoTracker: true},
		"3 stores of forgotten":      {LeftOut: 3},
		"--retry OLD --executor e1":  timedOut,
		"--retry ID --timeout 2h\n":  timedOut,
	} {
		var out strings.Builder
		p := NewPrinter(&out, &out, func() string { return "" })
		if err := p.OperationReply(op, nil); err != nil || strings.Count(out.String(), want) != 1 {
			t.Errorf("want %q once; got %v and\n%s", want, err, &out)
		}
	}
}

func TestDurationsArePrintedAsTheyAreTyped(t *testing.T) {
	for _, want := range []string{"500ms", "10s", "1m30s", "10m", "1h30m", "1h0m20s", "4h", "240h"} {
		d, err := units.ParsePositiveDuration(want)
		if got := Duration(d); err != nil || got != want {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
}

func TestOneFreePageIsSingular(t *testing.T) {
	var out strings.Builder
	s := &Screen{file: os.Stdout, to: &out}
	s.DescribeStore("db", store.Info{Pages: &store.Pages{Total: 12, Free: 1}})
	if want := "12, of which 1 is free;"; !strings.Contains(out.String(), want) {
		t.Errorf("got\n%swant %q", &out, want)
	}
}

func TestTheTableCallsFailedWhatTheCountsDo(t *testing.T) {
	if got := unfinished(messages.BucketStatus{State: messages.Failed}); got != "failed: not done" {
		t.Errorf("got %q, want \"failed: not done\"", got)
	}
}
