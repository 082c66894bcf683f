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

// Content sums up what a store holds.
type Content struct {
	Records int `json:"records"`
	// SHA256 covers every key and value, and bbolt's buckets and sequences.
	SHA256 string `json:"sha256"`
}

// Read opens a store read-only with its own library, and reads all of it.
func Read(kind Kind, path string) (Content, error) {
	return readExcept(kind, path, func(_, _ []byte) bool { return false })
}

func readExcept(kind Kind, path string, skip func(key, value []byte) bool) (Content, error) {
	sum := &summer{hash: sha256.New(), skip: skip}
	var err error
	switch kind {
	case Pebble:
		err = readPebble(path, sum)
	case PebbleV1:
		err = readPebbleV1(path, sum)
	case Bolt:
		err = readBolt(path, sum)
	default:
		err = fmt.Errorf("unknown kind of store %q", kind)
	}
	return Content{Records: sum.records, SHA256: hex.EncodeToString(sum.hash.Sum(nil))}, err
}

type summer struct {
	hash    hash.Hash
	records int
	skip    func(key, value []byte) bool
}

func (s *summer) record(key, value []byte) {
	if s.skip(key, value) {
		return
	}
	s.records++
	fmt.Fprintf(s.hash, "record %d %d %s%s", len(key), len(value), key, value)
}

type iterator interface {
	First() bool
	Next() bool
	Key() []byte
	Value() []byte
	Close() error
}

func (s *summer) scan(it iterator, err error) error {
	if err != nil {
		return err
	}
	for ok := it.First(); ok; ok = it.Next() {
		s.record(it.Key(), it.Value())
	}
	return it.Close()
}

func readPebble(path string, sum *summer) error {
	db, err := pebble.Open(path, &pebble.Options{ReadOnly: true, Logger: quiet{}})
	if err != nil {
		return err
	}
	return errors.Join(sum.scan(db.NewIter(nil)), db.Close())
}

func readPebbleV1(path string, sum *summer) error {
	db, err := pebblev1.Open(path, &pebblev1.Options{ReadOnly: true, Logger: quiet{}})
	if err != nil {
		return err
	}
	return errors.Join(sum.scan(db.NewIter(nil)), db.Close())
}

func readBolt(path string, sum *summer) error {
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	return errors.Join(db.View(func(tx *bbolt.Tx) error { return tx.ForEach(sum.bucket) }), db.Close())
}

func (s *summer) bucket(name []byte, b *bbolt.Bucket) error {
	fmt.Fprintf(s.hash, "bucket %q %d {", name, b.Sequence())
	defer fmt.Fprint(s.hash, "}")
	return b.ForEach(func(key, value []byte) error {
		if value == nil {
			if inner := b.Bucket(key); inner != nil {
				return s.bucket(key, inner)
			}
		}
		s.record(key, value)
		return nil
	})
}
