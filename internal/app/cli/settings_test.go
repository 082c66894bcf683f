package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/app/config"
	"github.com/tamp/tamp/internal/base/testutil"
)

func TestAVariableCannotRedirectATypedContext(t *testing.T) {
	t.Setenv("TAMP_SERVER", "nats://127.0.0.1:1")
	for flags, want := range map[string]string{"--context=mine": "", "--user=me": "nats://127.0.0.1:1"} {
		a := &app{}
		cmd := newStatusCommand(a)
		testutil.Must(t, cmd.ParseFlags([]string{flags}))
		if err := readEnvironment(cmd, nil); err != nil || a.login.URL != want {
			t.Errorf("with %s the server is %q (%v), want %q", flags, a.login.URL, err, want)
		}
	}
}

func TestAVariableCannotChooseWhatACommandReadsDeletesOrWrites(t *testing.T) {
	for command, names := range map[string][]string{
		"compact":    {"output"},
		"table drop": {"consumer"},
		"table scan": {"from", "to", "prefix", "output", "limit"},
	} {
		cmd, _, err := newRootCommand(newApp(io.Discard, io.Discard)).Find(strings.Fields(command))
		testutil.Must(t, err)
		for _, name := range names {
			t.Setenv(config.Variable(name), "forgotten")
			testutil.Must(t, readEnvironment(cmd, nil))
			if got := cmd.Flags().Lookup(name).Value.String(); got != "" {
				t.Errorf("--%s of %s is %q, want its variable ignored", name, cmd.CommandPath(), got)
			}
		}
	}
}
