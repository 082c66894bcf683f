package console

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

var everything = messages.CompactRequest{Scope: messages.Scope{Cluster: true}, KeepGoing: true}

// rig is a console in front of real services.
type rig struct {
	*testing.T
	nats   *natstest.NATS
	client *client.Client
	// nc is the console's own connection.
	nc     *nats.Conn
	server *httptest.Server
}

func newRig(t *testing.T, tweaks ...func(*server.Options)) *rig {
	t.Parallel()
	r := &rig{T: t, nats: natstest.Single(t, tweaks...)}
	r.client = testutil.Value(client.New(r.nats.Connect(t)))(t)
	r.nc = r.nats.Connect(t)
	r.server = httptest.NewServer(Handler(testutil.Value(client.New(r.nc))(t)))
	t.Cleanup(r.server.Close)
	nc := r.nats.Connect(t)
	r.spawn(func(ctx context.Context) error { return tracker.Run(ctx, nc, tracker.Config{}) })
	r.startPlanner()
	return r
}

// spawn runs a service until the test ends.
func (r *rig) spawn(run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- run(ctx) }()
	r.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			r.Errorf("a service ended with %v, want no error", err)
		}
	})
}

func (r *rig) startPlanner() {
	nc := r.nats.Connect(r.T)
	r.spawn(func(ctx context.Context) error { return planner.Run(ctx, nc, planner.Config{}) })
	natstest.Eventually(r.T, "a planner", func() bool {
		status, err := r.client.Status(r.Context())
		return err == nil && !status.NoTracker
	})
}

// executor serves stores as the buckets 0, 1 and so on of a table of the database shop.
func (r *rig) executor(name, table string, stores ...store.Store) {
	e := testutil.Value(executor.New(r.nats.Connect(r.T), executor.Config{Name: name}))(r.T)
	for i, s := range stores {
		testutil.Must(r.T, e.Add(executor.Bucket{Database: "shop", Table: table, Name: fmt.Sprint(i)}, s))
	}
	r.spawn(e.Run)
	testutil.Must(r.T, e.WaitReady(r.Context()))
}

func (r *rig) start() messages.Operation {
	return testutil.Value(r.client.Compact(r.Context(), everything))(r.T)
}

// get decodes the console's reply, and gives its status.
func (r *rig) get(path string, into any) int {
	r.Helper()
	reply, err := http.Get(r.server.URL + "/api/" + path)
	testutil.Must(r.T, err)
	defer func() { _ = reply.Body.Close() }()
	testutil.Must(r.T, json.NewDecoder(reply.Body).Decode(into))
	return reply.StatusCode
}

// job is a store whose compaction a test scripts.
type job func(context.Context, store.Request) error

func (j job) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	return store.Result{Before: 5000, After: 2000, Written: 2000, Downtime: 6 * time.Second}, j(ctx, req)
}

func (job) Estimate(context.Context, store.Request) (store.Estimate, error) {
	return store.Estimate{Before: 5000, Live: 2000, Freed: 3000}, nil
}

var succeeds job = func(context.Context, store.Request) error { return nil }

func fails(message string) job {
	return func(context.Context, store.Request) error { return store.Errorf(store.CodeDamaged, "%s", message) }
}

// waits runs until release is closed.
func waits(reason string, release <-chan struct{}) job {
	return func(ctx context.Context, req store.Request) error {
		req.OnProgress(store.Progress{Phase: store.PhaseCompact, Waiting: reason})
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
