//go:build unix

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/pkg/messages"
)

func TestADeletedPolicyStaysDeletedAfterAKill(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	stores := "--store=shop.orders=" + bloatedStore(t, demo.Bolt, t.TempDir(), "db")
	serve := func() (*process, env) {
		server := tamp.start(t, "serve", "all", "--listen=127.0.0.1:0", "--lease=3s", "--data", data, stores)
		return server, env{"NATS_URL=" + server.awaitOutput(`listening on (\S+)`)}
	}
	server, cluster := serve()
	for _, policy := range [][2]string{{"gone", "@daily"}, {"gone", "@weekly"}, {"kept", "@yearly"}} {
		cluster.run(t, 0, "policy", "set", policy[0], "--cluster", "--cron", policy[1])
	}
	cluster.run(t, 0, "policy", "delete", "gone")
	cluster.run(t, 1, "policy", "delete", "gone").awaitOutput("there is no policy")
	<-time.After(time.Second) // for the leases' next writes
	<-server.signal(syscall.SIGKILL).ended
	_, cluster = serve()
	policies := decode[[]messages.PolicyStatus](cluster.run(t, 0, "policy", "list", "--json"))
	if len(policies) != 1 || policies[0].Name != "kept" {
		t.Errorf("got %+v, want only the policy \"kept\"", policies)
	}
}
