package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
	"github.com/tamp/tamp/streams"
)

var orders = messages.TableName{Database: "shop", Table: "orders"}

// A read sees every write that was acknowledged before it.
func ExampleTable_Write() {
	ctx, c, stop := startCluster()
	defer stop()
	_, err := c.CreateTable(ctx, messages.CreateTableRequest{TableName: orders, Buckets: 2})
	check(err)
	table, err := c.Table(ctx, orders)
	check(err)

	_, err = table.Write(ctx,
		messages.Row{Key: "b", Value: json.RawMessage(`{"total":30}`)},
		messages.Row{Key: "a", Value: json.RawMessage(`{"total":12}`)})
	check(err)
	for row, err := range table.Scan(ctx, client.ScanOptions{}) {
		check(err)
		fmt.Println(row.Key, string(row.Value))
	}
	// Output:
	// a {"total":12}
	// b {"total":30}
}

// A reader that keeps the position of its last row can resume after it.
func ExampleTable_Changelog() {
	ctx, c, stop := startCluster()
	defer stop()
	options := map[string]string{"changelog-producer": "lookup"}
	_, err := c.CreateTable(ctx, messages.CreateTableRequest{TableName: orders, Buckets: 1, Options: options})
	check(err)
	table, err := c.Table(ctx, orders)
	check(err)

	var position string
	for _, value := range []string{`"placed"`, `"shipped"`} {
		_, err = table.Write(ctx, messages.Row{Key: "a", Value: json.RawMessage(value)})
		check(err)
		_, err = table.Commit(ctx, "", "")
		check(err)
		for change, err := range table.Changelog(ctx, client.ChangelogOptions{After: position}) {
			check(err)
			fmt.Println(change.Kind, change.Key, string(change.Value))
			position = change.Position
		}
	}
	// Output:
	// +I a "placed"
	// -U a "placed"
	// +U a "shipped"
}

// Errors are matched by their code.
func ExampleClient_Table() {
	ctx, c, stop := startCluster()
	defer stop()

	_, err := c.Table(ctx, orders)
	fmt.Println(errors.Is(err, store.CodeNotFound), err)
	// Output: true there is no hosted table shop.orders
}

// Compact starts an operation, and Wait returns its last record.
func ExampleClient_Compact() {
	ctx, c, stop := startCluster()
	defer stop()
	_, err := c.CreateTable(ctx, messages.CreateTableRequest{TableName: orders, Buckets: 2})
	check(err)

	op, err := c.Compact(ctx, messages.CompactRequest{Scope: messages.Scope{Database: "shop"}})
	check(err)
	op, err = c.Wait(ctx, op.ID)
	check(err)
	fmt.Println(op.State, op.Buckets.Succeeded, "of", op.Buckets.Total)
	// Output: succeeded 2 of 2
}

// startCluster runs NATS and tamp's services inside this process, with no port. A real
// program connects to the NATS server that `tamp serve` uses instead.
func startCluster() (ctx context.Context, c *client.Client, stop func()) {
	dir, err := os.MkdirTemp("", "tamp-example")
	check(err)
	server, err := natsserver.Start(natsserver.Config{})
	check(err)
	nc, err := server.Connect("example")
	check(err)
	inMemory := streams.Options{Memory: true}
	tables, err := tablehost.New(nc, tablehost.Config{Name: "one", Dir: dir, Streams: inMemory})
	check(err)
	worker, err := executor.New(nc, executor.Config{Name: "one", Hosted: tables.Store, Streams: inMemory})
	check(err)
	c, err = client.New(nc)
	check(err)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var services sync.WaitGroup
	services.Go(func() { check(planner.Run(ctx, nc, planner.Config{Streams: inMemory})) })
	services.Go(func() { check(tracker.Run(ctx, nc, tracker.Config{Streams: inMemory})) })
	services.Go(func() { check(tables.Run(ctx)) })
	services.Go(func() { check(worker.Run(ctx)) })
	return ctx, c, func() {
		cancel()
		services.Wait()
		nc.Close()
		server.Close()
		check(os.RemoveAll(dir))
	}
}

// check ends the example if there is an error.
func check(err error) {
	if err != nil {
		panic(err)
	}
}
