package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/tamp/tamp/internal/base/disk"
)

// pebbleEntrySize is about what an entry takes in a table.
const pebbleEntrySize = 100

// pebbleScale is a size of store, and how often it is measured.
type pebbleScale struct {
	name  string
	bytes int64
	// tableSize is what Pebble's defaults give the bottom level at this size.
	tableSize int64
	runs      int
}

func (s pebbleScale) keys() int { return int(s.bytes / pebbleEntrySize) }

// pebbleOptions returns the options that an ordinary owner would use.
func pebbleOptions() *pebble.Options {
	opts := &pebble.Options{
		Logger:                     quietLogger{pebble.DefaultLogger},
		CompactionConcurrencyRange: func() (int, int) { return 2, 2 },
	}
	for i := range opts.Levels {
		opts.Levels[i].FilterPolicy = bloom.FilterPolicy(10)
	}
	return opts
}

// pebbleKey has 16 bytes, sorts as i does, and ends like a hash.
func pebbleKey(i int) []byte {
	return binary.BigEndian.AppendUint64(keyOf(i), uint64(i)*0x9e3779b97f4a7c15)
}

// pebbleValue has 100 to 200 bytes, of which the second half repeats the first.
func pebbleValue(random *rand.Rand) []byte {
	half := 50 + random.IntN(51)
	value := make([]byte, 0, 2*half)
	for len(value) < half {
		value = binary.LittleEndian.AppendUint64(value, random.Uint64())
	}
	return append(value[:half], value[:half]...)
}

func pebbleRandom(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// writeEach commits change for every i below n, in batches.
func writeEach(ctx context.Context, db *pebble.DB, n int, change func(batch *pebble.Batch, i int) error) (err error) {
	const perBatch = 1000
	for from := 0; from < n && err == nil; from += perBatch {
		batch := db.NewBatch()
		for i := from; i < min(from+perBatch, n) && err == nil; i++ {
			err = change(batch, i)
		}
		err = errors.Join(err, ctx.Err(), batch.Commit(pebble.NoSync), batch.Close())
	}
	return err
}

// overwrite gives n random keys new values.
func overwrite(ctx context.Context, db *pebble.DB, random *rand.Rand, keys, n int) error {
	return writeEach(ctx, db, n, func(batch *pebble.Batch, _ int) error {
		return batch.Set(pebbleKey(random.IntN(keys)), pebbleValue(random), nil)
	})
}

// garbageMaker writes garbage into a store.
type garbageMaker func(ctx context.Context, db *pebble.DB, keys int) error

// garbageInATenth deletes or overwrites every key in a tenth of the range. Of the
// scattered writes that follow, half stay in L0 and half in the WAL.
func garbageInATenth(ctx context.Context, db *pebble.DB, keys int) error {
	const scattered = 2000
	random := pebbleRandom(2)
	return errors.Join(
		writeEach(ctx, db, keys/10, func(batch *pebble.Batch, i int) error {
			key := pebbleKey(keys*4/10 + i)
			if random.IntN(2) == 0 {
				return batch.Delete(key, nil)
			}
			return batch.Set(key, pebbleValue(random), nil)
		}),
		db.Flush(),
		overwrite(ctx, db, random, keys, scattered),
		db.Flush(),
		overwrite(ctx, db, random, keys, scattered),
	)
}

func garbageEverywhere(ctx context.Context, db *pebble.DB, keys int) error {
	return errors.Join(
		writeEach(ctx, db, keys/2, func(batch *pebble.Batch, i int) error { return batch.Delete(pebbleKey(2*i), nil) }),
		db.Flush(),
	)
}

// pebbleStore is a closed store with garbage. Measurements get copies of it.
type pebbleStore struct {
	pebbleScale
	dir string
	// size is that of all files, and tables that of the live tables.
	size, tables int64
}

func buildPebble(ctx context.Context, dir string, scale pebbleScale, garbage garbageMaker) (*pebbleStore, error) {
	s := &pebbleStore{pebbleScale: scale, dir: dir}
	if err := s.fill(ctx); err != nil {
		return nil, err
	}
	opts := pebbleOptions()
	opts.DisableAutomaticCompactions = true
	db, err := pebble.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	err = garbage(ctx, db, scale.keys())
	metrics := db.Metrics()
	if metrics.Compact.Count > 0 {
		err = errors.Join(err, errors.New("a compaction ran while the garbage was written"))
	}
	err = errors.Join(err, db.Close())
	s.size = directorySize(dir)
	s.tables = metrics.Total().TablesSize
	return s, err
}

// fill writes every key in order, and settles all of them in the bottom level.
func (s *pebbleStore) fill(ctx context.Context) error {
	opts := pebbleOptions()
	opts.DisableAutomaticCompactions = true
	opts.DisableWAL = true
	opts.MemTableSize = 64 << 20
	for i := range opts.TargetFileSizes {
		opts.TargetFileSizes[i] = s.tableSize
	}
	db, err := pebble.Open(s.dir, opts)
	if err != nil {
		return err
	}
	random := pebbleRandom(1)
	return errors.Join(
		writeEach(ctx, db, s.keys(), func(batch *pebble.Batch, i int) error { return batch.Set(pebbleKey(i), pebbleValue(random), nil) }),
		compactWhole(ctx, db, false),
		db.Close(),
	)
}

// withCopy calls use with a fresh copy of the store, which is synced and cached. Links would
// not do, because replacing a linked table frees nothing, and tamp then leaves the store alone.
func (s *pebbleStore) withCopy(use func(dir string) error) (err error) {
	dir := s.dir + "-copy"
	entries, err := os.ReadDir(s.dir)
	if err := errors.Join(err, os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	// The sync keeps the freeing of these files out of the next measurement.
	defer func() { err = errors.Join(err, os.RemoveAll(dir), disk.SyncDir(filepath.Dir(dir))) }()
	for _, entry := range entries {
		if err := copyByPage(filepath.Join(s.dir, entry.Name()), filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return use(dir)
}

// checkGarbage fails if automatic compactions have got ahead of a measurement.
func (s *pebbleStore) checkGarbage(db *pebble.DB) error {
	if now := db.Metrics().Total().TablesSize; now < s.tables*99/100 {
		return fmt.Errorf("the tables shrank from %d to %d bytes before the measurement began", s.tables, now)
	}
	return nil
}

// directorySize adds up the files that a directory lists.
func directorySize(dir string) (total int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // A file may have been deleted since the listing.
			total += info.Size()
		}
	}
	return total
}
