package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// These benchmarks give a small store the number of tables that a node of terabytes has.

// pebblePeerSmallTables makes this program Pebble's side for such a store.
const pebblePeerSmallTables = "peer-pebble-small-tables"

const smallTableSize = 16 << 10

func manyTableBenchmarks() []benchmark {
	return []benchmark{
		{"pebble/many/fourth", garbageInEveryFourthTable},
		{"pebble/many/thin", thinGarbage},
		{"pebble/many/fifth", aFifthOverwritten},
		{"pebble/many/memory", memoryOfManyTables},
		{"pebble/long-log", longLog},
	}
}

// smallTableOptions returns an ordinary owner's options with small tables. The base level holds as
// many of those as it would of ordinary ones.
func smallTableOptions() *pebble.Options {
	opts := pebbleOptions()
	opts.LBaseMaxBytes = 32 * smallTableSize
	for i := range opts.TargetFileSizes {
		opts.TargetFileSizes[i] = smallTableSize
	}
	return opts
}

// overwriter picks the keys to overwrite. Its argument is the number of the bottom table that holds the next key.
type overwriter func(table int) bool

func overwriteShare(share float64) overwriter {
	random := pebbleRandom(4)
	return func(int) bool { return random.Float64() < share }
}

// buildSmallTables builds a store with the given number of bottom tables, and new values one level above them.
func buildSmallTables(ctx context.Context, dir string, tables int, overwrites overwriter) (*pebbleStore, error) {
	const keysPerTable = smallTableSize / pebbleEntrySize
	opts := smallTableOptions()
	opts.DisableAutomaticCompactions = true
	opts.EnsureDefaults()
	db, err := pebble.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	var bottom, above [][]int
	last := -1
	for table := range tables {
		bottom = append(bottom, nil)
		for key := table * keysPerTable; key < (table+1)*keysPerTable; key++ {
			bottom[table] = append(bottom[table], key)
			if !overwrites(table) {
				continue
			}
			if last < 0 || len(above[last]) == keysPerTable {
				above = append(above, nil)
				last++
			}
			above[last] = append(above[last], key)
		}
	}
	err = errors.Join(ingest(ctx, db, opts, dir, bottom), ingest(ctx, db, opts, dir, above), db.Close())
	return &pebbleStore{dir: dir, size: directorySize(dir)}, err
}

// ingest adds one table for each list of keys, on the lowest level that has room for it.
func ingest(ctx context.Context, db *pebble.DB, opts *pebble.Options, dir string, tables [][]int) error {
	random := pebbleRandom(uint64(len(tables)))
	var paths []string
	for i, keys := range tables {
		path := filepath.Join(dir, fmt.Sprint("ingested-", i))
		paths = append(paths, path)
		file, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		writer := sstable.NewWriter(objstorageprovider.NewFileWritable(unsynced{file}), opts.MakeWriterOptions(len(opts.Levels)-1, db.TableFormat()))
		for _, key := range keys {
			err = errors.Join(err, writer.Set(pebbleKey(key), pebbleValue(random)))
		}
		if err := errors.Join(err, writer.Close(), ctx.Err()); err != nil {
			return err
		}
	}
	return db.Ingest(ctx, paths)
}

// unsynced skips a file's sync, which would take most of the time of building a store.
type unsynced struct{ vfs.File }

func (unsynced) Sync() error { return nil }

// processCost holds the figures of a process that has compacted a store.
type processCost struct {
	processUsage
	written, freed int64
}

// costAsProcess measures a program that takes a copy of the store as its last argument.
func (s *pebbleStore) costAsProcess(ctx context.Context, program, command string) (cost processCost, err error) {
	err = s.withCopy(func(dir string) error {
		before, errBefore := writtenWithChildren()
		usage, err := measureProcess(ctx, program, command, dir)
		after, errAfter := writtenWithChildren()
		cost = processCost{processUsage: usage, written: after - before, freed: s.size - directorySize(dir)}
		return errors.Join(errBefore, err, errAfter)
	})
	return cost, err
}

// compareProcesses measures `tamp compact` and a peer, once each.
func (b *bench) compareProcesses(ctx context.Context, s *pebbleStore, peerCommand string) (tamp, peer processCost, err error) {
	self, err := os.Executable()
	if err != nil {
		return tamp, peer, err
	}
	if tamp, err = s.costAsProcess(ctx, b.tamp, "compact"); err != nil {
		return tamp, peer, err
	}
	peer, err = s.costAsProcess(ctx, self, peerCommand)
	fmt.Printf("  of %s, tamp wrote %s and freed %s; the peer wrote %s and freed %s\n",
		inMB(s.size), inMB(tamp.written), inMB(tamp.freed), inMB(peer.written), inMB(peer.freed))
	return tamp, peer, err
}

// compareProcessorTime reports the processor time on a store of small tables, and returns tamp's.
func (b *bench) compareProcessorTime(ctx context.Context, tables int, overwrites overwriter) (time.Duration, error) {
	s, err := buildSmallTables(ctx, filepath.Join(b.dir, fmt.Sprint(tables)), tables, overwrites)
	if err != nil {
		return 0, err
	}
	tamp, peer, err := b.compareProcesses(ctx, s, pebblePeerSmallTables)
	if err != nil {
		return 0, err
	}
	b.report(fmt.Sprintf("%d tables, processor time", tables),
		fmt.Sprintf("%.2f s against %.2f s, with %s of memory against %s", tamp.processor.Seconds(), peer.processor.Seconds(), inMB(tamp.memory), inMB(peer.memory)),
		"no more time", tamp.processor <= peer.processor)
	return tamp.processor, nil
}

// compareGrowth compares the processor time at two sizes, of which the second is ten times the first.
func (b *bench) compareGrowth(ctx context.Context, tables int, overwrites overwriter) error {
	small, err := b.compareProcessorTime(ctx, tables, overwrites)
	if err != nil {
		return err
	}
	large, err := b.compareProcessorTime(ctx, 10*tables, overwrites)
	if err != nil {
		return err
	}
	growth := float64(large) / float64(small)
	b.report("growth of the processor time", fmt.Sprintf("%.1f times", growth), "at most 12", growth <= 12)
	return nil
}

func garbageInEveryFourthTable(ctx context.Context, b *bench) error {
	return b.compareGrowth(ctx, 800, func(table int) bool { return table%4 == 0 })
}

func aFifthOverwritten(ctx context.Context, b *bench) error {
	return b.compareGrowth(ctx, 2000, overwriteShare(0.2))
}

// thinGarbage checks that reclaim does not rewrite much for little, and that the dry run foresees what it does.
func thinGarbage(ctx context.Context, b *bench) error {
	const tables = 10_000
	for _, percent := range []int{3, 5, 8} {
		s, err := buildSmallTables(ctx, filepath.Join(b.dir, fmt.Sprint(percent)), tables, overwriteShare(float64(percent)/100))
		if err != nil {
			return err
		}
		dryRun, _, err := b.compact(ctx, s.dir, "--dry-run")
		if err != nil {
			return err
		}
		run, _, err := b.compact(ctx, s.dir)
		if err != nil {
			return err
		}
		if dryRun.Estimate == nil || run.Result == nil {
			return errors.New("tamp printed no figures")
		}
		work := fmt.Sprintf("%d%% overwritten", percent)
		written := run.Result.Written
		freed := s.size - directorySize(s.dir)
		b.report(work, fmt.Sprintf("wrote %s to free %s", inMB(written), inMB(freed)), "at most 20 times", written <= 20*freed)
		near := func(estimate, actual int64) bool { return math.Abs(float64(estimate-actual)) <= 0.15*float64(actual) }
		b.report(work+", dry run", fmt.Sprintf("%s to free %s", inMB(dryRun.Estimate.Written), inMB(dryRun.Estimate.Freed)),
			"within 15%", near(dryRun.Estimate.Written, written) && near(dryRun.Estimate.Freed, freed))
	}
	return nil
}

func memoryOfManyTables(ctx context.Context, b *bench) error {
	s, err := buildSmallTables(ctx, filepath.Join(b.dir, "store"), 100_000, overwriteShare(0.2))
	if err != nil {
		return err
	}
	tamp, peer, err := b.compareProcesses(ctx, s, pebblePeerSmallTables)
	if err == nil {
		b.report("peak memory", inMB(tamp.memory)+" against "+inMB(peer.memory), "256 MB", tamp.memory <= 256e6)
	}
	return err
}

// longLog measures the memory for a store whose writes are all in its log.
func longLog(ctx context.Context, b *bench) error {
	const logSize, entrySize = 400e6, 170
	opts := pebbleOptions()
	opts.MemTableSize = 2 * logSize
	opts.MemTableStopWritesThreshold = 100
	dir := filepath.Join(b.dir, "store")
	db, err := pebble.Open(dir, opts)
	if err != nil {
		return err
	}
	keys := int(logSize) / entrySize
	if err := errors.Join(overwrite(ctx, db, pebbleRandom(1), keys/2, keys), db.Close()); err != nil {
		return err
	}
	tamp, peer, err := b.compareProcesses(ctx, &pebbleStore{dir: dir, size: directorySize(dir)}, pebblePeerSerial)
	if err == nil {
		ratio := float64(tamp.memory) / float64(peer.memory)
		b.report("peak memory", fmt.Sprintf("%s against %s, %.2f times as much", inMB(tamp.memory), inMB(peer.memory), ratio), "at most 1.2", ratio <= 1.2)
	}
	return err
}
