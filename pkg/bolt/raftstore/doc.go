// Package raftstore is a log store and stable store for hashicorp/raft whose file can be
// compacted while raft runs.
//
// Raft deletes old log entries after each snapshot, but a bbolt file never shrinks, so one
// burst of writes leaves the log's file large for good. A [Store] keeps the log in a
// [bolt.DB], which can give that space back. The file has the format of raft-boltdb/v2, and
// either package opens what the other wrote.
//
// # Opening the log
//
// Call [Open] in place of raftboltdb.NewBoltStore, and give the Store to raft as both its
// log store and its stable store. Shut raft down before you close the Store.
//
//	logs, err := raftstore.Open("raft.db", nil)
//	node, err := raft.NewRaft(config, fsm, logs, logs, snapshots, transport)
//
// # Compacting it
//
// The Store never compacts by itself. [Store.DB] returns the database to compact.
//
//	result, err := logs.DB().Compact(ctx, store.Request{})
//
// The best time for that is after a snapshot. [NotifySnapshots] wraps raft's snapshot store
// so that it tells a trigger from package auto about each one.
//
//	trigger, err := auto.New(logs.DB(), auto.Config{})
//	go trigger.Run(ctx)
//	snapshots = raftstore.NotifySnapshots(snapshots, trigger.AfterSnapshot)
//
// The program in examples/raft does this for both the log and a state machine.
//
// # Caveats
//
// Appends to the log wait for a moment at the end of a compaction. [bolt.WithPause] sets the
// limit of that, which should stay well below raft's timeouts.
//
// Test the kind of an error with errors.Is and a store.Code, such as store.CodeLocked for a
// file that another process has open. A missing entry is raft.ErrLogNotFound and a missing
// key is [ErrKeyNotFound], as raft expects.
//
// Importing any tamp package raises DataDog/zstd, which breaks zstd in a cgo build
// of Pebble v1. The cure is in docs/guides/embedding.md, under "zstd with Pebble v1 and cgo".
package raftstore
