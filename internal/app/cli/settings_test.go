package cli

import (
	"testing"
)

func TestAVariableCannotRedirectATypedContext(t *testing.T) {
	t.Setenv("TAMP_SERVER", "nats://127.0.0.1:1")
	for flags, want := range map[string]string{"--context=mine": "", "--user=me": "nats://127.0.0.1:1"} {
		a := &app{}
		cmd := newStatusCommand(a)
		if err := cmd.ParseFlags([]string{flags}); err != nil {
			t.Fatal(err)
		}
		if err := readEnvironment(cmd, nil); err != nil || a.login.URL != want {
			t.Errorf("with %s the server is %q, %v", flags, a.login.URL, err)
		}
	}
}
