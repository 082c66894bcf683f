package planner_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/streams"
)

// inMemory keeps the streams of these examples off the disk.
var inMemory = streams.Options{Memory: true}

// A planner answers requests until its context ends.
func ExampleRun() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var services sync.WaitGroup
	defer services.Wait()
	defer cancel()
	services.Go(func() { check(planner.Run(ctx, nc, planner.Config{Streams: inMemory})) })

	c, err := client.New(nc)
	check(err)
	status, err := c.Status(ctx)
	check(err)
	for _, service := range status.Services {
		fmt.Println(service.Role, "leads in epoch", service.Epoch)
	}
	fmt.Println("a tracker is missing:", status.NoTracker)
	// Output:
	// planner leads in epoch 1
	// a tracker is missing: true
}

// A planner refuses a request that selects no store.
func ExampleRun_noStores() {
	nc, stopNATS := startNATS()
	defer stopNATS()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var services sync.WaitGroup
	defer services.Wait()
	defer cancel()
	services.Go(func() { check(planner.Run(ctx, nc, planner.Config{Streams: inMemory})) })

	c, err := client.New(nc)
	check(err)
	_, err = c.Compact(ctx, messages.CompactRequest{Scope: messages.Scope{Cluster: true}})
	fmt.Println(err)
	// Output: no executor has registered a store; start one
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
