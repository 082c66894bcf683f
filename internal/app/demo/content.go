package demo

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"time"

	pebblev1 "github.com/cockroachdb/pebble"
	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"
)

// Content is the number of a store's records, and a digest of them.
type Content struct {
	Records int `json:"records"`
	// SHA256 covers every key and value, and bbolt's buckets and sequences.
	SHA256 string `json:"sha256"`
}

// Read opens a store read-only with its own library, and reads all of it.
func Read(kind Kind, path string) (Content, error) {
	return readExcept(kind, path, func(_, _ []byte) bool { return false })
}

// readExcept is like Read, but leaves out the records for which skip returns true.
func readExcept(kind Kind, path string, skip func(key, value []byte) bool) (Content, error) {
	digest := &digester{hash: sha256.New(), skip: skip}
	var err error
	switch kind {
	case Pebble:
		err = readPebble(path, digest)
	case PebbleV1:
		err = readPebbleV1(path, digest)
	case Bolt:
		err = readBolt(path, digest)
	default:
		err = fmt.Errorf("unknown kind of store %q", kind)
	}
	return Content{Records: digest.records, SHA256: hex.EncodeToString(digest.hash.Sum(nil))}, err
}

// digester counts and hashes the records of a store.
type digester struct {
	hash    hash.Hash
	records int
	skip    func(key, value []byte) bool
}

func (s *digester) record(key, value []byte) {
	if s.skip(key, value) {
		return
	}
	s.records++
	fmt.Fprintf(s.hash, "record %d %d %s%s", len(key), len(value), key, value)
}

// iterator is the part of an iterator that both versions of Pebble share.
type iterator interface {
	First() bool
	Next() bool
	Key() []byte
	Value() []byte
	Close() error
}

// scan adds all records of an iterator, and closes it. It takes the two results of
// NewIter.
func (s *digester) scan(it iterator, err error) error {
	if err != nil {
		return err
	}
	for ok := it.First(); ok; ok = it.Next() {
		s.record(it.Key(), it.Value())
	}
	return it.Close()
}

func readPebble(path string, digest *digester) error {
	db, err := pebble.Open(path, &pebble.Options{ReadOnly: true, Logger: quietLogger{}})
	if err != nil {
		return err
	}
	return errors.Join(digest.scan(db.NewIter(nil)), db.Close())
}

func readPebbleV1(path string, digest *digester) error {
	db, err := pebblev1.Open(path, &pebblev1.Options{ReadOnly: true, Logger: quietLogger{}})
	if err != nil {
		return err
	}
	return errors.Join(digest.scan(db.NewIter(nil)), db.Close())
}

func readBolt(path string, digest *digester) error {
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	return errors.Join(db.View(func(tx *bbolt.Tx) error { return tx.ForEach(digest.boltBucket) }), db.Close())
}

// boltBucket adds a bbolt bucket's name, sequence and records, and its nested buckets.
func (s *digester) boltBucket(name []byte, b *bbolt.Bucket) error {
	fmt.Fprintf(s.hash, "bucket %q %d {", name, b.Sequence())
	defer fmt.Fprint(s.hash, "}")
	return b.ForEach(func(key, value []byte) error {
		if value == nil {
			if inner := b.Bucket(key); inner != nil {
				return s.boltBucket(key, inner)
			}
		}
		s.record(key, value)
		return nil
	})
}
