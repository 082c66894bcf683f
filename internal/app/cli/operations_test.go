package cli

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/pkg/messages"
)

func TestARetryTurnsOffOnlyTheFlagsGiven(t *testing.T) {
	old := messages.CompactRequest{Parallel: 2, Rate: 5e6, MinGarbage: 0.3, Verify: true, KeepGoing: true, Timeout: messages.Duration(messages.DefaultTimeout)}
	for args, want := range map[string]string{
		"--rate=0 --verify=false":             "--parallel 2 --min-garbage 30% --keep-going",
		"--keep-going=false --min-garbage=0%": "--parallel 2 --rate 5.0MB --verify",
		"--rate=20MB --timeout=1h":            "--parallel 2 --rate 20MB --min-garbage 30% --timeout 1h0m0s --verify --keep-going",
	} {
		var req messages.CompactRequest
		cmd := &cobra.Command{}
		jobFlags(cmd, &req)
		if err := cmd.ParseFlags(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		if req = retryOf(old, req, cmd.Flags()); flagsOf(req) != want || !req.NoInherit {
			t.Errorf("%s gives %q, want %q", args, flagsOf(req), want)
		}
	}
}

func TestAnOperationIsShownWithItsFlagsAndTheWayOn(t *testing.T) {
	timedOut := messages.Operation{ID: "ID", State: messages.Failed, StopReason: messages.StopDeadline}
	timedOut.Executor, timedOut.Retry, timedOut.Timeout = "e1", "OLD", messages.Duration(time.Hour)
	for want, op := range map[string]messages.Operation{
		"  failed\n":                    {State: messages.Failed, StopReason: messages.StopFailure},
		"  cancelled\n":                 {State: messages.Cancelled, StopReason: messages.StopCancel},
		" stopping after a cancel\n":    {State: messages.Stopping, StopReason: messages.StopCancel},
		"no tracker is up":              {NoTracker: true},
		"3 stores of forgotten":         {LeftOut: 3},
		"--retry OLD --executor e1":     timedOut,
		"--retry ID --timeout 2h0m0s\n": timedOut,
	} {
		var out strings.Builder
		s := &screen{file: os.Stdout, to: &out}
		if err := (&app{stdout: s, stderr: s}).show(op, nil); err != nil || strings.Count(out.String(), want) != 1 {
			t.Errorf("want %q once; got %v and\n%s", want, err, &out)
		}
	}
	if got, err := parsePositiveDuration("2h0m0s"); got != 2*time.Hour {
		t.Errorf("the hint's timeout reads as %v, %v", got, err)
	}
}

func TestZeroIsNoCount(t *testing.T) {
	s := &screen{file: os.Stdout, to: io.Discard}
	a := &app{stdout: s, stderr: s}
	list, compact := a.listCommand(), a.compactCommand()
	if list.ParseFlags([]string{"--limit=0"}) != nil || compact.ParseFlags([]string{"--cluster", "--parallel=0"}) != nil {
		t.Fatal("a flag is unknown")
	}
	for _, err := range []error{list.PreRunE(list, nil), compactOptions{}.validate(compact.Flags())} {
		if err == nil || !strings.Contains(err.Error(), "0 is out of range") {
			t.Errorf("got %v", err)
		}
	}
}

func TestTheTableCallsFailedWhatTheCountsDo(t *testing.T) {
	if got := unfinished(messages.BucketStatus{State: messages.Failed}); got != "failed: not done" {
		t.Errorf("got %q", got)
	}
}
