package raftstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

const (
	logsBucket = "logs"
	confBucket = "conf"
	// lockTimeout is how long Open waits for another process to close the file, unless the
	// caller gives options.
	lockTimeout = 5 * time.Second
	// logFillPercent is how full the log's pages are packed. The log is only appended to, and
	// at bbolt's default of a half it would look half empty without any garbage.
	logFillPercent = 0.9
)

// ErrKeyNotFound is the error for a key that was never set. It is never wrapped, because
// raft recognises it by its text.
var ErrKeyNotFound = errors.New("not found")

// Times are written in the older of msgpack's two forms, which every version of
// raft-boltdb reads. The default decoder takes both.
var (
	encodeHandle = oldTimeFormatHandle()
	decodeHandle = &codec.MsgpackHandle{}
)

func oldTimeFormatHandle() *codec.MsgpackHandle {
	var handle codec.MsgpackHandle
	handle.TimeNotBuiltin = true
	return &handle
}

// Store is a raft.LogStore and a raft.StableStore. It is safe for concurrent use.
type Store struct{ db *bolt.DB }

var (
	_ raft.LogStore    = (*Store)(nil)
	_ raft.StableStore = (*Store)(nil)
)

// Open opens the file at path as bolt.Open does. If the file is missing, Open creates it
// with access for its owner alone. With nil options it waits five seconds for a file that
// is open elsewhere, and then fails with store.CodeLocked.
func Open(path string, options *bbolt.Options, more ...bolt.Option) (*Store, error) {
	if options == nil {
		defaults := *bbolt.DefaultOptions
		defaults.Timeout = lockTimeout
		options = &defaults
	}
	db, err := bolt.Open(path, 0o600, options, more...)
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, store.Errorf(store.CodeLocked, "the raft log %q is open elsewhere; stop its owner first: %w", path, err)
	} else if err != nil {
		return nil, fmt.Errorf("open the raft log %q: %w", path, err)
	}
	if !db.IsReadOnly() {
		err = db.Update(func(tx *bbolt.Tx) error {
			_, errLogs := tx.CreateBucketIfNotExists([]byte(logsBucket))
			_, errConf := tx.CreateBucketIfNotExists([]byte(confBucket))
			return errors.Join(errLogs, errConf)
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("set up the raft log %q: %w", path, err), db.Close())
	}
	return &Store{db: db}, nil
}

// DB returns the database that holds the store, so that the caller can compact it.
func (s *Store) DB() *bolt.DB { return s.db }

// Close closes the database. Shut raft down first.
func (s *Store) Close() error { return s.db.Close() }

// inBucket returns a transaction function that calls fn with the named bbolt bucket.
func inBucket(name string, fn func(*bbolt.Bucket) error) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(name))
		if bucket == nil {
			return store.Errorf(store.CodeUnsupported, "the file has no bucket %q, so it is no raft log; check its path", name)
		}
		return fn(bucket)
	}
}

func encodeUint64(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// decodeUint64 decodes a big-endian number. Its error calls the bytes by the name in what.
func decodeUint64(what string, b []byte) (uint64, error) {
	if len(b) != 8 {
		return 0, store.Errorf(store.CodeDamaged, "%s has %d bytes, not the 8 of a number", what, len(b))
	}
	return binary.BigEndian.Uint64(b), nil
}

// FirstIndex returns the lowest index in the log, or 0 if the log is empty.
func (s *Store) FirstIndex() (uint64, error) { return s.indexAt((*bbolt.Cursor).First) }

// LastIndex returns the highest index in the log, or 0 if the log is empty.
func (s *Store) LastIndex() (uint64, error) { return s.indexAt((*bbolt.Cursor).Last) }

// indexAt returns the index of the entry to which end moves a cursor.
func (s *Store) indexAt(end func(*bbolt.Cursor) (key, value []byte)) (index uint64, err error) {
	err = s.db.View(inBucket(logsBucket, func(logs *bbolt.Bucket) (err error) {
		if key, _ := end(logs.Cursor()); key != nil {
			index, err = decodeUint64("a key of the raft log", key)
		}
		return err
	}))
	return index, err
}

// GetLog reads an entry into log, or fails with raft.ErrLogNotFound.
func (s *Store) GetLog(index uint64, log *raft.Log) error {
	return s.db.View(inBucket(logsBucket, func(logs *bbolt.Bucket) error {
		value := logs.Get(encodeUint64(index))
		if value == nil {
			return raft.ErrLogNotFound
		}
		// The entry is decoded through a reader and into a new value, so that it shares memory
		// neither with the file's map nor with what log held before.
		var entry raft.Log
		if err := codec.NewDecoder(bytes.NewReader(value), decodeHandle).Decode(&entry); err != nil {
			return store.Errorf(store.CodeDamaged, "raft log entry %d is unreadable: %w", index, err)
		}
		*log = entry
		return nil
	}))
}

// StoreLog stores one entry.
func (s *Store) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

// StoreLogs stores all of the entries, or none.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	values := make([][]byte, len(entries))
	for i, entry := range entries {
		if err := codec.NewEncoderBytes(&values[i], encodeHandle).Encode(entry); err != nil {
			return fmt.Errorf("encode raft log entry %d: %w", entry.Index, err)
		}
	}
	return s.db.Update(inBucket(logsBucket, func(logs *bbolt.Bucket) error {
		logs.FillPercent = logFillPercent
		for i, entry := range entries {
			if err := logs.Put(encodeUint64(entry.Index), values[i]); err != nil {
				return err
			}
		}
		return nil
	}))
}

// DeleteRange deletes the entries from first to last, both included.
func (s *Store) DeleteRange(first, last uint64) error {
	return s.db.Update(inBucket(logsBucket, func(logs *bbolt.Bucket) error {
		cursor := logs.Cursor()
		end := encodeUint64(last)
		// The loop seeks the deleted key, because Next can skip a key after a Delete.
		for key, _ := cursor.Seek(encodeUint64(first)); key != nil && bytes.Compare(key, end) <= 0; key, _ = cursor.Seek(key) {
			if err := cursor.Delete(); err != nil {
				return err
			}
		}
		return nil
	}))
}

// Set stores a value of the stable store.
func (s *Store) Set(key, value []byte) error {
	return s.db.Update(inBucket(confBucket, func(conf *bbolt.Bucket) error { return conf.Put(key, value) }))
}

// Get reads a value of the stable store, or fails with ErrKeyNotFound.
func (s *Store) Get(key []byte) (value []byte, err error) {
	err = s.db.View(inBucket(confBucket, func(conf *bbolt.Bucket) error {
		value = bytes.Clone(conf.Get(key))
		if value == nil {
			return ErrKeyNotFound
		}
		return nil
	}))
	return value, err
}

// SetUint64 stores a number in the stable store.
func (s *Store) SetUint64(key []byte, n uint64) error { return s.Set(key, encodeUint64(n)) }

// GetUint64 reads a number from the stable store, or fails with ErrKeyNotFound.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if err != nil {
		return 0, err
	}
	return decodeUint64(fmt.Sprintf("the value of %q", key), value)
}
