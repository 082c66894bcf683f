package main

import (
	"bufio"
	"context"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

func TestServesWithNATSDownAndIsCompactedWithItUp(t *testing.T) {
	// background runs a service until stop, or the end of the test.
	background := func(serve func(context.Context) error) (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- serve(ctx) }()
		stop = sync.OnceFunc(func() {
			cancel()
			testutil.Must(t, <-ended)
		})
		t.Cleanup(stop)
		return stop
	}
	dir := t.TempDir()
	server := natstest.Single(t)
	server.Stop(0)
	testutil.Must(t, demo.Bloat(t.Context(), demo.Pebble, filepath.Join(dir, "eu"), 400))

	commands := make(chan string)
	output, input := io.Pipe()
	answers := bufio.NewScanner(output)
	stopService := background(func(ctx context.Context) error { return run(ctx, server.URL(), dir, commands, input) })
	ask := func(command, want string) {
		t.Helper()
		commands <- command
		answers.Scan()
		if !strings.HasPrefix(answers.Text(), want) {
			t.Fatalf("%s: got %q, want %q", command, answers.Text(), want)
		}
	}
	ask("open eu", "ok")
	ask("open us", "ok")
	ask("set eu greeting hello", "ok")
	ask("close us", "ok")
	ask("get us greeting", `error: shard "us" is not open`)
	ask("open a/b", `error: "a/b" is no name`)
	ask("", "error: say open")

	server.Restart(t, 0)
	nc := server.Connect(t)
	stopPlanner := background(func(ctx context.Context) error { return planner.Run(ctx, nc, planner.Config{}) })
	stopTracker := background(func(ctx context.Context) error { return tracker.Run(ctx, nc, tracker.Config{}) })
	c, err := client.New(nc)
	testutil.Must(t, err)
	compacts := func(shards int) {
		t.Helper()
		// A plan made sooner could name a closed shard, for which the executor would wait.
		natstest.Eventually(t, "the cluster to know the open shards", func() bool {
			status, err := c.Status(t.Context())
			return err == nil && len(status.Executors) == 1 && status.Executors[0].Stores == shards
		})
		op, err := c.Compact(t.Context(), messages.CompactRequest{Scope: messages.Scope{Database: "shop"}})
		testutil.Must(t, err)
		op, err = c.Wait(t.Context(), op.ID)
		testutil.Must(t, err)
		if op.Buckets != (messages.Counts{Total: shards, Succeeded: shards}) {
			t.Fatalf("with %d shards open, the operation ended with %+v", shards, op.Buckets)
		}
	}
	compacts(1)
	ask("open us", "ok")
	compacts(2)
	ask("close us", "ok")
	compacts(1)

	stopPlanner()
	stopTracker()
	server.Stop(0)
	ask("get eu greeting", "hello")
	stopService()
	content, err := demo.Read(demo.Pebble, filepath.Join(dir, "eu"))
	testutil.Must(t, err)
	if content.Records != 101 {
		t.Errorf("the shard has %d records, want its 100 and the greeting", content.Records)
	}
}
