package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/dustin/go-humanize"
	"go.etcd.io/bbolt"
)

const valueSize = 1000

// halfDeletedStores holds a function for each engine that builds a closed store of n
// entries, and deletes every second one.
var halfDeletedStores = []struct {
	engine string
	build  func(path string, n int) error
}{{"Pebble", halfDeletedPebble}, {"bbolt", halfDeletedBolt}}

func costBenchmarks() []benchmark {
	return []benchmark{{"cost/start", startCost}, {"cost/memory", memoryCost}}
}

// startCost measures how long `tamp compact` takes on a store with almost nothing in it.
func startCost(ctx context.Context, b *bench) error {
	for _, kind := range halfDeletedStores {
		times := make([]time.Duration, 21)
		for i := range times {
			path := filepath.Join(b.dir, fmt.Sprint(kind.engine, i))
			err := kind.build(path, 200)
			if err == nil {
				times[i], _, err = timeProcess(ctx, b.tamp, "compact", path)
			}
			if err != nil {
				return err
			}
		}
		median := quantile(times, 0.5)
		b.report("tamp compact of a tiny "+kind.engine+" store", fmt.Sprintf("median %v, worst %v of %d",
			median.Round(time.Millisecond), quantile(times, 1).Round(time.Millisecond), len(times)), "150ms", median <= 150*time.Millisecond)
	}
	return nil
}

// memoryCost measures the peak memory of a verified compaction of 2 GB.
func memoryCost(ctx context.Context, b *bench) error {
	for _, kind := range halfDeletedStores {
		path := filepath.Join(b.dir, kind.engine)
		if err := kind.build(path, 2e9/valueSize); err != nil {
			return err
		}
		peak, err := peakMemory(ctx, b.tamp, "compact", "--verify", path)
		if err := errors.Join(err, os.RemoveAll(path)); err != nil {
			return err
		}
		b.report("memory of tamp compact --verify on 2 GB of "+kind.engine, humanize.Bytes(uint64(peak)), "256 MB", peak < 256e6)
	}
	return nil
}

func keyOf(i int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(i)) }

// randomValues returns a generator of values that do not compress, and are the same in
// every run.
func randomValues() func() []byte {
	source := rand.NewChaCha8([32]byte{})
	return func() []byte {
		value := make([]byte, valueSize)
		_, _ = source.Read(value) // never fails
		return value
	}
}

// quietLogger drops Pebble's notes, and keeps its errors.
type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

func halfDeletedPebble(path string, n int) (err error) {
	db, err := pebble.Open(path, &pebble.Options{Logger: quietLogger{pebble.DefaultLogger}, MemTableSize: 64 << 20})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	value := randomValues()
	for i := 0; i < n && err == nil; i++ {
		err = db.Set(keyOf(i), value(), pebble.NoSync)
	}
	err = errors.Join(err, db.Flush())
	for i := 0; i < n && err == nil; i += 2 {
		err = db.Delete(keyOf(i), pebble.NoSync)
	}
	return err
}

func halfDeletedBolt(path string, n int) (err error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Sync(), db.Close()) }()
	value := randomValues()
	each := func(step int, change func(*bbolt.Bucket, []byte) error) {
		const perTransaction = 20_000
		for from := 0; from < n && err == nil; from += perTransaction {
			err = db.Update(func(tx *bbolt.Tx) error {
				bucket, err := tx.CreateBucketIfNotExists([]byte("data"))
				for i := from; i < min(from+perTransaction, n) && err == nil; i += step {
					bucket.FillPercent = 1
					err = change(bucket, keyOf(i))
				}
				return err
			})
		}
	}
	each(1, func(bucket *bbolt.Bucket, key []byte) error { return bucket.Put(key, value()) })
	each(2, (*bbolt.Bucket).Delete)
	return err
}
