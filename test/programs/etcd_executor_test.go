//go:build unix

package programs

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/test/etcdtest"
)

func TestEtcdInAnExecutorIsCompactedByAPolicy(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.runWithTLS()
		e.bloat()
		e.write("tamp.yaml", e.recipe("In an executor", "yaml", e.Members[0]))
		address := testutil.Value(etcdtest.FreeAddress())(t)
		// The server runs elsewhere, so the certificates are found only relative to the file.
		e.in(t.TempDir()).startTamp("serve", "all", "--config", filepath.Join(e.dir, "tamp.yaml"), "--listen", address).awaitOutput("msg=ready")
		cluster := e.with("NATS_URL=nats://" + address)
		cluster.tamp(0, "compact", "--database", "etcd", "--dry-run").prints(e.url() + `.* MB \(\d+%\)`)
		cluster.script(strings.Replace(e.recipe("In an executor", "sh", e.Members[0]), "10m", "1s", 1))

		var operations []messages.Operation
		eventually(t, "the policy's operation ends", func() bool {
			operations = decode[[]messages.Operation](cluster.tamp(0, "list", "--json"))
			return len(operations) > 0 && operations[len(operations)-1].State.Terminal()
		})
		op := operations[len(operations)-1]
		if op.State != messages.Succeeded || op.Policy != "etcd-garbage" {
			t.Errorf("got %+v, want a success of the policy", op)
		}
		cluster.tamp(0, "get", string(op.ID), "--buckets").prints("MEMBER OF etcd", "was the leader", "verified")
		e.wantShrunk(e.Members...)
		e.wantDefragmentations(3)
	})
}

func TestEtcdMembersAreStoppedInTurnUnderWrites(t *testing.T) {
	onEveryEtcd(t, func(t *testing.T, e *etcdRig) {
		e.run(etcdtest.Options{Members: 3, Flags: []string{"--election-timeout=4000"}})
		e.bloat()
		cluster := e.with("NATS_URL=" + natstest.Single(t).URL())
		cluster.startTamp("serve", "planner")
		cluster.startTamp("serve", "tracker")
		for _, m := range e.Members {
			beside := cluster.in(m.Dir)
			beside.write("tamp.yaml", strings.Replace(e.recipe("All members in turn", "yaml", m), "id: m1", "id: "+m.Name, 1))
			beside.startTamp("serve", "executor", "--config", "tamp.yaml").awaitOutput("msg=ready")
		}
		// The first in the plan is made the leader, so that only `leads` can put it last.
		first := e.status(e.Members[0]).Header.MemberId
		testutil.Value(e.leader().Client.MoveLeader(t.Context(), first))(t)

		stop := e.Write(t.Context(), 200*time.Millisecond)
		command := strings.TrimSpace(e.recipe("All members in turn", "sh", e.Members[0]))
		got := decode[report](cluster.script(command + " --json"))
		testutil.Must(t, e.CheckWrites(t.Context(), stop()))
		e.wantShrunk(e.Members...)
		var order []string
		for _, bucket := range got.Recent {
			order = append(order, bucket.Executor)
		}
		if len(order) != 3 || slices.Index(order, "m1") != 2 {
			t.Errorf("the order was %v, want three members and m1 last", order)
		}
	})
}
