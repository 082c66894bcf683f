package connect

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
		dialer := &Dialer{Login: Login{URL: server.AsVersion(t, version)}, Log: slog.New(slog.DiscardHandler)}
		nc, err := dialer.Dial("cli")
		if err == nil {
			nc.Close()
		}
		if !errors.Is(err, want) {
			t.Errorf("connecting to %s gives %v, want %v", version, err, want)
		}
	}
}

func TestURLsLoseTheirSecrets(t *testing.T) {
	for url, want := range map[string]string{
		"nats://host:4222":                "nats://host:4222",
		"token@host":                      "host",
		"nats://u:p@a:1, tls://u:p@b:2":   "nats://a:1, tls://b:2",
		"nats://user:p@ss,w/rd@host:4222": "nats://host:4222",
	} {
		if got := withoutSecrets(url); got != want {
			t.Errorf("%q is shown as %q, want %q", url, got, want)
		}
	}
}
