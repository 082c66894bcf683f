// Package client is the Go client of a tamp cluster. It starts, follows and steers
// operations, manages policies, and reads and writes hosted tables, all over NATS.
//
// # Connecting
//
// A Client uses a NATS connection that you open and close:
//
//	nc, err := nats.Connect(url, nats.MaxReconnects(-1))
//	...
//	c, err := client.New(nc)
//
// A call waits through a failover of NATS or of a service, for up to about 45 seconds or
// until its context ends. It passes on the trace of its context.
//
// # Operations
//
// An operation compacts the stores in a scope. Client.Compact starts one and returns at
// once. Client.Wait waits for its end, and Client.Watch yields its record as it changes:
//
//	op, err := c.Compact(ctx, messages.CompactRequest{Scope: messages.Scope{Cluster: true}})
//	...
//	op, err = c.Wait(ctx, op.ID)
//
// An operation that failed is not an error of Wait, so check op.State. Client.Buckets has the
// result for each store, and Client.DryRun estimates an operation without changing anything.
//
// # Hosted tables
//
// Client.CreateTable creates a table of JSON values by key, and Client.Table opens it.
// Table.Write returns once the rows are in the table's log. From then on, Table.Get and
// Table.Scan see them. They reach Table.Changelog with the next commit, which happens
// periodically or when you call Table.Commit.
//
// # Errors
//
// A request that a service refuses fails with a *messages.Error. Match an error by its
// store.Code, as in errors.Is(err, store.CodeBusy). A method that returns an iterator
// yields at most one error, which ends the sequence.
//
// # Pebble v1 and cgo
//
// Importing any tamp package raises the version of DataDog/zstd, which breaks zstd in a cgo
// build of Pebble v1. The fix is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package client
