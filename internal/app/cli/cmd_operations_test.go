package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
)

func TestARetryTurnsOffOnlyTheFlagsGiven(t *testing.T) {
	old := messages.CompactRequest{Parallel: 2, Rate: 5e6, MinGarbage: 0.3, Verify: true, KeepGoing: true, Timeout: messages.Duration(messages.DefaultTimeout)}
	for args, want := range map[string]string{
		"--rate=0 --verify=false":             "--parallel 2 --min-garbage 30% --keep-going",
		"--keep-going=false --min-garbage=0%": "--parallel 2 --rate 5.0MB --verify",
		"--rate=20MB --timeout=1h":            "--parallel 2 --rate 20MB --min-garbage 30% --timeout 1h --verify --keep-going",
	} {
		var req messages.CompactRequest
		cmd := &cobra.Command{}
		jobFlags(cmd, &req)
		testutil.Must(t, cmd.ParseFlags(strings.Fields(args)))
		req = retryOf(old, req, cmd.Flags())
		if term.FlagsOf(req) != want || !req.NoInherit {
			t.Errorf("%s gives %q, want %q", args, term.FlagsOf(req), want)
		}
	}
}

func TestZeroIsNoCount(t *testing.T) {
	a := newApp(io.Discard, io.Discard)
	list := newListCommand(a)
	compact := newCompactCommand(a)
	if list.ParseFlags([]string{"--limit=0"}) != nil || compact.ParseFlags([]string{"--cluster", "--parallel=0"}) != nil {
		t.Fatal("parsing failed; want --limit and --parallel to be known flags")
	}
	for _, err := range []error{list.PreRunE(list, nil), compactOptions{}.validate(compact.Flags())} {
		if err == nil || !strings.Contains(err.Error(), "0 is out of range") {
			t.Errorf("got %v, want an error that 0 is out of range", err)
		}
	}
}
