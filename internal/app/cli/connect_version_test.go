package cli

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
)

func TestCommandsConnectOnlyToASoundVersionOfNATS(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	server := natstest.Single(t)
	for version, want := range map[string]error{"2.12.0": store.CodeUnsupported, "2.12.1-RC.2": store.CodeUnsupported, "2.12.1": nil} {
		a := &app{server: server.AsVersion(t, version), log: slog.New(slog.DiscardHandler)}
		nc, err := a.connect("cli")
		if err == nil {
			nc.Close()
		}
		if !errors.Is(err, want) {
			t.Errorf("connecting to %s gives %v, want %v", version, err, want)
		}
	}
}
