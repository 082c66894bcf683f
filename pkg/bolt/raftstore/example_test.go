package raftstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/tamp/tamp/pkg/bolt/raftstore"
	"github.com/tamp/tamp/pkg/store"
)

// check stands for a program's own handling of errors.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// This example fills a log and truncates it, as raft does, and then gets the space back.
func Example() {
	dir, err := os.MkdirTemp("", "raftstore-")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	logs, err := raftstore.Open(filepath.Join(dir, "raft.db"), nil)
	check(err)
	defer func() { check(logs.Close()) }()

	var entries []*raft.Log
	for i := range uint64(1000) {
		entries = append(entries, &raft.Log{Index: i + 1, Term: 1, Data: make([]byte, 1000)})
	}
	check(logs.StoreLogs(entries))
	check(logs.DeleteRange(1, 990))

	result, err := logs.DB().Compact(context.Background(), store.Request{})
	check(err)
	first, err := logs.FirstIndex()
	check(err)
	last, err := logs.LastIndex()
	check(err)
	fmt.Println("the file shrank:", result.After < result.Before)
	fmt.Println("the log has the entries", first, "to", last)
	// Output:
	// the file shrank: true
	// the log has the entries 991 to 1000
}

// Raft keeps its term and its vote in the same file as the log.
func ExampleOpen() {
	dir, err := os.MkdirTemp("", "raftstore-")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "raft.db")

	logs, err := raftstore.Open(path, nil)
	check(err)
	check(logs.SetUint64([]byte("CurrentTerm"), 7))
	check(logs.Close())

	logs, err = raftstore.Open(path, nil)
	check(err)
	term, err := logs.GetUint64([]byte("CurrentTerm"))
	check(err)
	check(logs.Close())
	fmt.Println("the term after a restart is", term)
	// Output: the term after a restart is 7
}

// A real program passes the AfterSnapshot method of an auto.Store, and gives the wrapped
// snapshot store to raft.NewRaft.
func ExampleNotifySnapshots() {
	snapshots := raftstore.NotifySnapshots(raft.NewInmemSnapshotStore(), func() {
		fmt.Println("a snapshot was stored")
	})

	// Raft makes these calls when it takes a snapshot.
	sink, err := snapshots.Create(raft.SnapshotVersionMax, 990, 1, raft.Configuration{}, 1, nil)
	check(err)
	check(sink.Close())
	// Output: a snapshot was stored
}
