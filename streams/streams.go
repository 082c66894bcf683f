package streams

import (
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
)

// These are the names of the cluster's streams.
const (
	// Work holds at most one message per executor: its next bucket.
	Work = "TAMP_WORK"
	// Events holds what happened to each operation, in order.
	Events = "TAMP_EVENTS"
)

// These are the names of the cluster's KV buckets and object stores.
const (
	// Ops is the KV bucket of operation records, their results, the active operation and the
	// coordinator epoch. They share a KV bucket so that one atomic batch can check and write them
	// together.
	Ops = "TAMP_OPS"
	// Cluster is the KV bucket of leases and of the pointers to inventories.
	Cluster = "TAMP_CLUSTER"
	// Objects is the object store of plans and inventories.
	Objects = "TAMP_OBJECTS"
	// Tables is the KV bucket of hosted tables, and of each bucket's leader and snapshots.
	Tables = "TAMP_TABLES"
	// Snapshots is the object store of the hosted tables' files, unless the executors are given
	// another.
	Snapshots = "TAMP_SNAPSHOTS"
)

// Log returns the name of the stream that holds a hosted table's writes.
func Log(id messages.TableID) string { return "TAMP_LOG_" + string(id) }

// Changelog returns the name of the stream that holds a hosted table's changelog.
func Changelog(id messages.TableID) string { return "TAMP_CHANGELOG_" + string(id) }

// maxExecutors is the most executors that a cluster can register.
const maxExecutors = 10_000

// declared returns the cluster's streams. The KV buckets and object stores are written out as
// streams, because the client library's helpers would turn atomic batches off, and would turn on
// direct reads, which can be stale.
func declared() []provision.Stream {
	ops := keyValue(Ops, "tamp: operations")
	ops.AllowAtomicPublish = true
	cluster := keyValue(Cluster, "tamp: leases and inventories")
	cluster.AllowMsgTTL = true
	work := jetstream.StreamConfig{
		Name:        Work,
		Description: "tamp: each executor's next bucket",
		Subjects:    []string{messages.AllWork},
		Retention:   jetstream.WorkQueuePolicy,
		// A new message replaces the one that its executor has not taken.
		MaxMsgsPerSubject: 1,
		Discard:           jetstream.DiscardOld,
		MaxConsumers:      maxExecutors,
	}
	// The server's own duplicate window will do, since the fold counts a repeated event once.
	events := jetstream.StreamConfig{
		Name:        Events,
		Description: "tamp: what happened to each operation",
		Subjects:    []string{messages.AllEvents},
		Discard:     jetstream.DiscardNew,
	}
	return []provision.Stream{
		{StreamConfig: ops, StorageDivisor: 32},
		{StreamConfig: cluster, StorageDivisor: 128},
		{StreamConfig: work, StorageDivisor: 128},
		{StreamConfig: events, StorageDivisor: 64},
		{StreamConfig: objectStore(Objects, "tamp: plans and inventories"), StorageDivisor: 16},
		{StreamConfig: keyValue(Tables, "tamp: hosted tables"), StorageDivisor: 64},
		{StreamConfig: objectStore(Snapshots, "tamp: snapshots of hosted tables"), StorageDivisor: 4},
	}
}

// objectStore returns the stream behind an object store.
func objectStore(name, description string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        "OBJ_" + name,
		Description: description,
		Subjects:    []string{"$O." + name + ".C.>", "$O." + name + ".M.>"},
		Discard:     jetstream.DiscardNew,
		AllowRollup: true,
	}
}

// keyValue returns the stream behind a KV bucket. It allows no rollups, with which whoever may
// write one key could erase all keys.
func keyValue(name, description string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:              "KV_" + name,
		Description:       description,
		Subjects:          []string{"$KV." + name + ".>"},
		MaxMsgsPerSubject: 1,
		Discard:           jetstream.DiscardNew,
		DenyDelete:        true,
	}
}
