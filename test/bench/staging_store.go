package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	pebblev1 "github.com/cockroachdb/pebble"

	"github.com/tamp/tamp/internal/base/wait"
)

const (
	// blockBytes is about what a block takes in the tables.
	blockBytes = 8400
	// blockTransactions is the number of values that make up a block's body.
	blockTransactions = 100
	// keepEvery is the distance between the blocks that pruning keeps.
	keepEvery = 20
)

// prunedStore is the closed block store of a node on Pebble v1 with default options. The node has
// pruned the blocks below base, and its own compactions have come to rest.
type prunedStore struct {
	pebbleStore
	base, height int
}

// blockOwner is a node that has a block store open.
type blockOwner struct {
	db           *pebblev1.DB
	random       *rand.Rand
	base, height int
}

// blockEntries are what a block consists of: an entry in the index of hashes, a header and a body.
var blockEntries = []struct {
	key   func(height int) []byte
	value func(*rand.Rand) []byte
}{
	{hashKey, func(random *rand.Rand) []byte { return keyOf(random.Int()) }},
	{headerKey, pebbleValue},
	{bodyKey, blockBody},
}

// hashKey is in no order of heights.
func hashKey(height int) []byte   { return append([]byte("BH:"), pebbleKey(height)[8:]...) }
func headerKey(height int) []byte { return fmt.Appendf(nil, "H:%010d", height) }
func bodyKey(height int) []byte   { return fmt.Appendf(nil, "P:%010d", height) }

func blockBody(random *rand.Rand) []byte {
	body := make([]byte, 0, 2*blockBytes)
	for range blockTransactions {
		body = append(body, pebbleValue(random)...)
	}
	return body
}

// buildPruned writes the blocks, and has the node prune the older 70% of them.
func buildPruned(ctx context.Context, dir string, scale pebbleScale) (*prunedStore, error) {
	s := &prunedStore{pebbleStore: pebbleStore{pebbleScale: scale, dir: dir}, height: int(scale.bytes / blockBytes)}
	if err := s.fillBlocks(ctx); err != nil {
		return nil, err
	}
	err := s.withOwner(dir, func(o *blockOwner) error {
		err := errors.Join(repeat(ctx, s.height*7/10, o.prune), o.settle(ctx))
		s.base = o.base
		return err
	})
	// A restart removes the logs that Pebble keeps for reuse, and starts any compaction that is due.
	err = errors.Join(err, s.withOwner(dir, func(o *blockOwner) error { return o.settle(ctx) }))
	s.size = directorySize(dir)
	s.tables = tableBytes(dir)
	return s, err
}

// fillBlocks writes every block, and settles all of them in the bottom level. It writes one kind
// of key after the other, which spares it most compactions.
func (s *prunedStore) fillBlocks(ctx context.Context) error {
	db, err := pebblev1.Open(s.dir, &pebblev1.Options{
		Logger: quietV1Logger{pebblev1.DefaultLogger}, DisableAutomaticCompactions: true, DisableWAL: true,
		MemTableSize: 64 << 20, L0StopWritesThreshold: math.MaxInt32, FlushSplitBytes: math.MaxInt32,
		Levels: slices.Repeat([]pebblev1.LevelOptions{{TargetFileSize: s.tableSize}}, 7),
	})
	if err != nil {
		return err
	}
	random := pebbleRandom(1)
	for _, entry := range blockEntries {
		for height := 0; height < s.height && err == nil; height++ {
			err = errors.Join(db.Set(entry.key(height), entry.value(random), pebblev1.NoSync), ctx.Err())
		}
		err = errors.Join(err, db.Flush())
	}
	return errors.Join(err, db.Compact([]byte{0}, []byte{0xff}, true), db.Close())
}

// withOwner calls use with a node that has opened dir, which is the store or a copy of it.
func (s *prunedStore) withOwner(dir string, use func(*blockOwner) error) error {
	db, err := pebblev1.Open(dir, &pebblev1.Options{Logger: quietV1Logger{pebblev1.DefaultLogger}})
	if err != nil {
		return err
	}
	return errors.Join(use(&blockOwner{db: db, random: pebbleRandom(3), base: s.base, height: s.height}), db.Close())
}

// quietV1Logger drops Pebble's lines of information.
type quietV1Logger struct{ pebblev1.Logger }

func (quietV1Logger) Infof(string, ...any) {}

// write commits the entries of a block.
func (o *blockOwner) write(height int) (err error) {
	batch := o.db.NewBatch()
	for _, entry := range blockEntries {
		err = errors.Join(err, batch.Set(entry.key(height), entry.value(o.random), nil))
	}
	return errors.Join(err, batch.Commit(pebblev1.NoSync), batch.Close())
}

func (o *blockOwner) add() error {
	o.height++
	return o.write(o.height - 1)
}

// prune moves the base past one block, and deletes that block unless it is one to keep.
func (o *blockOwner) prune() (err error) {
	height := o.base
	o.base++
	if height%keepEvery == 0 {
		return nil
	}
	batch := o.db.NewBatch()
	for _, entry := range blockEntries {
		err = errors.Join(err, batch.Delete(entry.key(height), nil))
	}
	return errors.Join(err, batch.Commit(pebblev1.NoSync), batch.Close())
}

// advance adds a block and prunes one, as a node does that keeps a fixed number of them.
func (o *blockOwner) advance() error { return errors.Join(o.add(), o.prune()) }

// rewrite gives a random block new content.
func (o *blockOwner) rewrite() error { return o.write(o.liveHeight(o.random)) }

// liveHeight returns a random height, or that of the kept block below it if it has been pruned.
func (o *blockOwner) liveHeight(random *rand.Rand) int {
	height := random.IntN(o.height)
	if height < o.base {
		height -= height % keepEvery
	}
	return height
}

// settle flushes, and waits until Pebble has run no compaction for a second.
func (o *blockOwner) settle(ctx context.Context) error {
	err := o.db.Flush()
	for last := int64(-1); err == nil; err = wait.Sleep(ctx, time.Second) {
		compactions := o.db.Metrics().Compact
		if compactions.NumInProgress == 0 && compactions.Count == last {
			break
		}
		last = compactions.Count
	}
	return err
}

// repeat calls step n times.
func repeat(ctx context.Context, n int, step func() error) (err error) {
	for i := 0; i < n && err == nil; i++ {
		err = errors.Join(step(), ctx.Err())
	}
	return err
}

// tableBytes adds up the table files of a closed store.
func tableBytes(dir string) (total int64) {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
	}
	return total
}
