package cluster

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

func TestAnExecutorWaitsAloudForItsName(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		holder := r.executor(named("a"), fakeStores("old", 1)...)
		var log logBuffer
		var second *executor.Executor
		r.spawn(func(nc *nats.Conn) func(context.Context) error {
			second = testutil.Value(executor.New(nc, executor.Config{Name: "a", Logger: slog.New(slog.NewTextHandler(&log, nil))}))(r)
			for _, s := range fakeStores("new", 2) {
				r.check(second.Add(s.bucket, s))
			}
			return second.Run
		})
		log.await(r.T, "holds this executor's name")
		r.wantSuccess(r.start(everything), 1)
		holder.stop()
		r.check(second.WaitReady(r.Context()))
		r.wantSuccess(r.start(everything), 2)
	})
}

func TestAServerWithoutJetStreamIsRefused(t *testing.T) {
	t.Parallel()
	nc := natstest.Single(t, func(o *server.Options) { o.JetStream = false }).Connect(t)
	if err := tracker.Run(t.Context(), nc, tracker.Config{}); !errors.Is(err, store.CodeUnsupported) || !strings.Contains(err.Error(), "-js") {
		t.Errorf("got %v, want the code unsupported and advice to use -js", err)
	}
}

func TestWithoutAPlannerTheClientSaysHowToStartOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, natstest.Single(t))
	if _, err := r.client.Compact(t.Context(), everything); !errors.Is(err, store.CodeUnavailable) || store.RemedyOf(err).Kind != store.RemedyStartPlanner {
		t.Errorf("got %v, want the code unavailable and the remedy to start a planner", err)
	}
}

func TestAServerThatDoesNotSyncGetsAWarning(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "nats.conf")
	if err := os.WriteFile(config, []byte(`
		accounts {
			SYS { exports: [{service: "$SYS.REQ.SERVER.*.VARZ"}] }
			TAMP {
				jetstream: enabled
				users: [{user: tamp, password: tamp}]
				imports: [{service: {account: SYS, subject: "$SYS.REQ.SERVER.*.VARZ"}}]
			}
		}
		system_account: SYS
		no_auth_user: tamp`), 0o600); err != nil {
		t.Fatal(err)
	}
	r := newRig(t, natstest.Single(t, func(o *server.Options) {
		if err := o.ProcessConfigFile(config); err != nil {
			t.Fatal(err)
		}
	}))
	var log logBuffer
	r.log = slog.New(slog.NewTextHandler(&log, nil))
	r.planner(planner.Config{})
	log.await(t, "does not sync every write")
}
