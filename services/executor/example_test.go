package executor_test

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

// This example embeds an executor in a program that has a bbolt store open, and compacts that
// store through the cluster.
func Example() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	db, removeStore := openStore()
	defer removeStore()

	// The deferred calls stop the services, and wait for them before the store is closed.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var services sync.WaitGroup
	defer services.Wait()
	defer cancel()

	exec, err := executor.New(nc, executor.Config{Name: "node-1", Streams: inMemory})
	check(err)
	check(exec.Add(executor.Bucket{Database: "shop", Table: "orders", Name: "0"}, db))
	services.Go(func() { check(exec.Run(ctx)) })
	check(exec.WaitReady(ctx))

	// The planner, the tracker and the client usually run in other processes.
	services.Go(func() { check(planner.Run(ctx, nc, planner.Config{Streams: inMemory})) })
	services.Go(func() { check(tracker.Run(ctx, nc, tracker.Config{Streams: inMemory})) })
	c, err := client.New(nc)
	check(err)
	op, err := c.Compact(ctx, messages.CompactRequest{Scope: messages.Scope{Database: "shop"}})
	check(err)
	op, err = c.Wait(ctx, op.ID)
	check(err)
	fmt.Printf("%s: %d of %d buckets\n", op.State, op.Buckets.Succeeded, op.Buckets.Total)
	// Output: succeeded: 1 of 1 buckets
}

// Drain shuts an executor down without cancelling its running job.
func ExampleExecutor_Drain() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	exec, err := executor.New(nc, executor.Config{Name: "node-1", Streams: inMemory})
	check(err)
	stopped := make(chan error)
	go func() { stopped <- exec.Run(context.Background()) }()
	check(exec.WaitReady(context.Background()))

	exec.Drain()
	fmt.Println("Run returned", <-stopped)
	// Output: Run returned <nil>
}

// A store is removed from the executor before its owner closes it.
func ExampleExecutor_Remove() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	db, removeStore := openStore()
	defer removeStore()
	exec, err := executor.New(nc, executor.Config{Name: "node-1", Streams: inMemory})
	check(err)
	bucket := executor.Bucket{Database: "shop", Table: "orders", Name: "0"}
	check(exec.Add(bucket, db))
	fmt.Println("adding it twice:", exec.Add(bucket, db))

	// Once Remove has returned nil, no job uses the store, and it can be closed.
	fmt.Println("removing it:", exec.Remove(context.Background(), bucket))
	// Output:
	// adding it twice: bucket shop.orders:0 has been added already; remove it first
	// removing it: <nil>
}

// Each copy of replicated data is added to its own executor, under the same group. The copies
// are compacted one at a time, with the leader last.
func ExampleAsReplica() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	leader, removeLeader := openStore()
	defer removeLeader()
	follower, removeFollower := openStore()
	defer removeFollower()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var services sync.WaitGroup
	defer services.Wait()
	defer cancel()

	for name, db := range map[string]*bolt.DB{"node-1": leader, "node-2": follower} {
		exec, err := executor.New(nc, executor.Config{Name: name, Streams: inMemory})
		check(err)
		replica := executor.AsReplica(executor.Replica{
			Group: "orders-0",
			Leads: func() bool { return db == leader },
		})
		check(exec.Add(executor.Bucket{Database: "shop", Table: "orders", Name: "0"}, db, replica))
		services.Go(func() { check(exec.Run(ctx)) })
		check(exec.WaitReady(ctx))
	}

	services.Go(func() { check(planner.Run(ctx, nc, planner.Config{Streams: inMemory})) })
	services.Go(func() { check(tracker.Run(ctx, nc, tracker.Config{Streams: inMemory})) })
	c, err := client.New(nc)
	check(err)
	op, err := c.Compact(ctx, messages.CompactRequest{Scope: messages.Scope{Database: "shop"}})
	check(err)
	op, err = c.Wait(ctx, op.ID)
	check(err)
	for _, result := range op.Recent {
		fmt.Println(result.Executor, result.State)
	}
	// Output:
	// node-2 succeeded
	// node-1 succeeded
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
