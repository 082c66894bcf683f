package tracker_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

// inMemory keeps the streams of these examples off the disk.
var inMemory = streams.Options{Memory: true}

// An operation stays pending until a tracker runs.
func ExampleRun() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	db, removeStore := openStore()
	defer removeStore()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var services sync.WaitGroup
	defer services.Wait()
	defer cancel()

	exec, err := executor.New(nc, executor.Config{Name: "node-1", Streams: inMemory})
	check(err)
	check(exec.Add(executor.Bucket{Database: "shop", Table: "orders", Name: "0"}, db))
	services.Go(func() { check(exec.Run(ctx)) })
	check(exec.WaitReady(ctx))
	services.Go(func() { check(planner.Run(ctx, nc, planner.Config{Streams: inMemory})) })
	c, err := client.New(nc)
	check(err)
	op, err := c.Compact(ctx, messages.CompactRequest{Scope: messages.Scope{Database: "shop"}})
	check(err)
	fmt.Println("without a tracker:", op.State)

	services.Go(func() { check(tracker.Run(ctx, nc, tracker.Config{Streams: inMemory})) })
	op, err = c.Wait(ctx, op.ID)
	check(err)
	fmt.Println("with a tracker:", op.State)
	// Output:
	// without a tracker: pending
	// with a tracker: succeeded
}

// Run returns at once if trying again cannot help, as with an invalid Config.
func ExampleRun_invalidConfig() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	fmt.Println(tracker.Run(context.Background(), nc, tracker.Config{Grace: -time.Second}))
	// Output: the grace of -1s is negative
}

// openStore opens a bbolt store in a temporary directory.
func openStore() (db *bolt.DB, remove func()) {
	dir, err := os.MkdirTemp("", "tamp-example")
	check(err)
	db, err = bolt.Open(filepath.Join(dir, "orders.db"), 0o600, nil)
	check(err)
	return db, func() {
		check(db.Close())
		check(os.RemoveAll(dir))
	}
}

// check ends the example if there is an error.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// startNATS starts a NATS server inside this process, with no port and no files. A real program
// calls nats.Connect(url, nats.MaxReconnects(-1)) instead, and keeps its streams on disk.
func startNATS() (nc *nats.Conn, stop func()) {
	server, err := natsserver.Start(natsserver.Config{})
	check(err)
	nc, err = server.Connect("example")
	check(err)
	return nc, func() {
		nc.Close()
		server.Close()
	}
}
