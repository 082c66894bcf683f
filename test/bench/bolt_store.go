package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/disk"
)

const (
	boltValueSize = 100
	// boltEntrySize is what an entry takes in the half-full leaves that
	// appending leaves behind.
	boltEntrySize = 260
	// boltPeerSuffix makes the name of a peer's output from the store's.
	boltPeerSuffix = ".new"
)

var boltBucket = []byte("state")

type boltScale struct {
	name  string
	bytes int64
	runs  int
	// shorter is how many times shorter than the peer's the worst write must be.
	shorter float64
}

func (s boltScale) keys() int { return int(s.bytes / boltEntrySize) }

// boltStore is a closed file with three in five of its entries deleted, all
// over the key range.
type boltStore struct {
	boltScale
	path string
	size int64
}

// liveKey picks one of the keys that were kept.
func (s *boltStore) liveKey(random *rand.Rand) []byte { return keyOf(random.IntN(s.keys()/5) * 5) }

func boltKeeps(i int) bool { return i%5 == 0 || i%5 == 2 }

func buildBolt(ctx context.Context, path string, scale boltScale) (*boltStore, error) {
	// Neither option changes the pages. They only make the build quick.
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, InitialMmapSize: int(scale.bytes)})
	if err != nil {
		return nil, err
	}
	each := func(change func(*bbolt.Bucket, int) error) {
		const perTransaction = 10_000
		for from := 0; from < scale.keys() && err == nil; from += perTransaction {
			err = db.Update(func(tx *bbolt.Tx) error {
				bucket, err := tx.CreateBucketIfNotExists(boltBucket)
				for i := from; i < min(from+perTransaction, scale.keys()) && err == nil; i++ {
					err = change(bucket, i)
				}
				return errors.Join(err, ctx.Err())
			})
		}
	}
	source := rand.NewChaCha8([32]byte{})
	each(func(bucket *bbolt.Bucket, i int) error {
		value := make([]byte, boltValueSize)
		_, _ = source.Read(value) // never fails
		return bucket.Put(keyOf(i), value)
	})
	each(func(bucket *bbolt.Bucket, i int) error {
		if boltKeeps(i) {
			return nil
		}
		return bucket.Delete(keyOf(i))
	})
	if err := errors.Join(err, db.Sync(), db.Close()); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return &boltStore{boltScale: scale, path: path, size: info.Size()}, nil
}

// withCopy calls use with a fresh copy of the file, which is synced, cached and alone in
// its directory.
func (s *boltStore) withCopy(use func(path string) error) (err error) {
	dir, err := os.MkdirTemp(filepath.Dir(s.path), "copy-")
	if err != nil {
		return err
	}
	// The sync keeps the freeing of these files out of the next measurement.
	defer func() { err = errors.Join(err, os.RemoveAll(dir), disk.SyncDir(filepath.Dir(dir))) }()
	path := filepath.Join(dir, filepath.Base(s.path))
	if err := copyByPage(s.path, path); err != nil {
		return err
	}
	return use(path)
}

// copyByPage writes as bbolt does. Larger writes would leave the file cached in
// larger pieces, which are quicker to map than a real store's.
func copyByPage(from, to string) (err error) {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, src.Close()) }()
	dst, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, make([]byte, os.Getpagesize()))
	return errors.Join(err, dst.Sync(), dst.Close())
}

// checkShrunk fails unless the file at path has shrunk, so that a side cannot win by doing
// nothing.
func (s *boltStore) checkShrunk(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.Size() > s.size/2 {
		err = fmt.Errorf("%s is still %s of %s", path, inMB(info.Size()), inMB(s.size))
	}
	return err
}
