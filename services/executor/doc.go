// Package executor is the service that compacts stores, one at a time, when a planner asks.
// Embed an executor in the process that has the stores open, and a tamp cluster can compact
// them while that process goes on using them.
//
// # Embedding an executor
//
// Open each store through pkg/bolt or pkg/lsm, which gives a [store.Store]. Then create the
// executor, add the stores, and run it:
//
//	exec, err := executor.New(nc, executor.Config{Name: "node-1"})
//	if err != nil {
//		return err
//	}
//	bucket := executor.Bucket{Database: "shop", Table: "orders", Name: "0"}
//	if err := exec.Add(bucket, db); err != nil {
//		return err
//	}
//	return exec.Run(ctx)
//
// The executor's name must be unique in the cluster, and must stay the same across restarts.
// A [Bucket] is the name under which the cluster knows a store. Requests select buckets by
// their database, table and partition, which are labels that you choose.
//
// The cluster also needs a planner and a tracker, from `tamp serve` or from the packages
// services/planner and services/tracker. Operations are started with pkg/client or the tamp
// command.
//
// Connect to NATS with nats.MaxReconnects(-1), so that [Executor.Run] can outlast an outage.
// [New], [Executor.Add] and [Executor.Remove] do not talk to NATS, so an outage never blocks
// them. [Executor.WaitReady] waits until the cluster knows the stores that have been added.
//
// # Closing a store, and shutting down
//
// A store must stay open while the executor may use it. To close one store for good, call
// [Executor.Remove] first. To shut down, cancel Run's context, which cancels the running job,
// or call [Executor.Drain], which lets the job finish. Close the stores after Run has returned.
// They then stay in the cluster's plans, and operations wait for the executor to come back.
//
// # Replicas
//
// Add each copy of replicated data with [AsReplica]. The copies are then compacted one at a
// time, with the leader last, and only while the others are healthy.
//
// # Pebble v1 with cgo
//
// Importing any tamp package raises the version of DataDog/zstd, which breaks zstd in a cgo
// build of Pebble v1. The fix is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package executor
