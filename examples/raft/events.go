package main

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt"
)

var eventsBucket = []byte("events")

// A command is one of these bytes, followed by its argument.
const (
	opRecord = 'r' // Store the argument as an event, under its log index.
	opRetain = 'k' // Keep only the events of the last n indexes. The argument is n, big-endian.
)

func recordCommand(event []byte) []byte { return append([]byte{opRecord}, event...) }
func retainCommand(n uint64) []byte     { return binary.BigEndian.AppendUint64([]byte{opRetain}, n) }

// eventFSM is the state machine. Applying the log again gives the same state, so it does
// not matter how many entries the file already holds when raft replays them after a
// restart.
type eventFSM struct{ db *bolt.DB }

// Apply runs one command. It returns an error, or nil.
func (e eventFSM) Apply(entry *raft.Log) any {
	return e.db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(eventsBucket)
		if err != nil {
			return err
		}
		switch command := entry.Data; {
		case len(command) > 0 && command[0] == opRecord:
			return bucket.Put(binary.BigEndian.AppendUint64(nil, entry.Index), command[1:])
		case len(command) == 9 && command[0] == opRetain:
			return dropBefore(bucket, entry.Index-min(entry.Index, binary.BigEndian.Uint64(command[1:])))
		}
		return errors.New("unknown command")
	})
}

// dropBefore deletes the events whose log index is below index.
func dropBefore(bucket *bbolt.Bucket, index uint64) error {
	cursor := bucket.Cursor()
	for key, _ := cursor.First(); key != nil && binary.BigEndian.Uint64(key) < index; key, _ = cursor.Seek(key) {
		if err := cursor.Delete(); err != nil {
			return err
		}
	}
	return nil
}

// Snapshot opens a read transaction on the current state. The transaction stays readable
// through a compaction.
func (e eventFSM) Snapshot() (raft.FSMSnapshot, error) {
	tx, err := e.db.Begin(false)
	return snapshot{tx}, err
}

// Restore replaces the whole file, and cancels a compaction that is running.
func (e eventFSM) Restore(from io.ReadCloser) error { return e.db.Replace(context.Background(), from) }

// snapshot is the state as one read transaction sees it.
type snapshot struct{ tx *bbolt.Tx }

// Persist writes the whole file to sink. Raft closes or cancels the sink afterwards.
func (s snapshot) Persist(sink raft.SnapshotSink) error {
	_, err := s.tx.WriteTo(sink)
	return err
}

// Release ends the read transaction, which has no changes to lose.
func (s snapshot) Release() { _ = s.tx.Rollback() }
