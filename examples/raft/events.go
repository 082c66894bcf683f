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

// A command is one of these bytes, and its argument.
const (
	opRecord = 'r' // keep the rest as an event, under its log index
	opRetain = 'k' // drop the events that are more than a big-endian uint64 of indexes old
)

func record(event []byte) []byte { return append([]byte{opRecord}, event...) }
func retain(n uint64) []byte     { return binary.BigEndian.AppendUint64([]byte{opRetain}, n) }

// events is the state machine. Applying its log again gives the same state, so it
// does not matter how far the file had come when raft replays after a restart.
type events struct{ db *bolt.DB }

// Apply answers with an error, or nil.
func (e events) Apply(entry *raft.Log) any {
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

func dropBefore(bucket *bbolt.Bucket, index uint64) error {
	cursor := bucket.Cursor()
	for key, _ := cursor.First(); key != nil && binary.BigEndian.Uint64(key) < index; key, _ = cursor.Seek(key) {
		if err := cursor.Delete(); err != nil {
			return err
		}
	}
	return nil
}

// Snapshot holds the present state. It stays readable through a compaction.
func (e events) Snapshot() (raft.FSMSnapshot, error) {
	tx, err := e.db.Begin(false)
	return snapshot{tx}, err
}

// Restore replaces the whole file, and cancels a compaction that is running.
func (e events) Restore(from io.ReadCloser) error { return e.db.Replace(context.Background(), from) }

type snapshot struct{ tx *bbolt.Tx }

// Persist leaves it to raft to close or cancel the sink.
func (s snapshot) Persist(sink raft.SnapshotSink) error {
	_, err := s.tx.WriteTo(sink)
	return err
}

func (s snapshot) Release() { _ = s.tx.Rollback() } // it only read
