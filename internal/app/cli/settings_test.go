package cli

import (
	"testing"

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
