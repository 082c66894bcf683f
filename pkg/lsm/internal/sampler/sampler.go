// Package sampler estimates a Pebble store's garbage from a sample of its files. It opens no
// database and takes no lock, so the owner may be running, and its work does not grow with the
// size of the tables.
//
// It picks data blocks, each byte with the same chance (choose.go). A key in such a block is
// dead if it is a tombstone, or if a newer table (replaced.go) or a log (logs.go) replaces it.
package sampler

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/sst"
)

const (
	// sampledBlocks is about the number of data blocks that are read, from about sampledTables tables.
	sampledBlocks = 4096
	sampledTables = 512
	// keysPerBlock is the most keys that are kept of one block.
	keysPerBlock = 32
	// readers is the number of tables that are read at once, to hide the disk's latency.
	readers = 4
)

// sampledKey is a compactor.SampledKey whose fate is still being found out.
type sampledKey struct {
	key []byte
	// table is nil for a write in a log.
	table *table
	// seq is the sequence number, or for a log the position among the logs' writes.
	seq uint64
	// size is the bytes on disk that it stands for.
	size float64
	dead atomic.Bool
}

// table is one live table, and what the sample has found in it.
type table struct {
	entry   pebbledir.Table
	outline *compactor.Table
	keys    []*sampledKey
	// compressed and raw are the sizes of the sampled blocks, on disk and in memory.
	compressed, raw float64
}

type sampler struct {
	dir    string
	tables []*table
	// keys are those of all tables, in ascending order.
	keys []*sampledKey
	// missing counts the tables that were gone before they could be read.
	missing atomic.Int64
}

// Take samples the store, whose directory has the given files and which has the given unflushed
// logs. It does without the tables that are gone before it reads them, and returns their number.
func Take(ctx context.Context, dir pebbledir.Dir, files []pebbledir.File, logs []string) (sample compactor.Sample, missing int, err error) {
	version, err := dir.ReadVersion()
	if err != nil {
		return sample, 0, err
	}
	entries := version.SortedTables()
	sample.Tables = outlines(dir.Path, version, entries)
	compactor.ShareOutFiles(sample.Tables, files)
	s := &sampler{dir: dir.Path}
	for i, entry := range entries {
		s.tables = append(s.tables, &table{entry: entry, outline: &sample.Tables[i]})
	}

	choices := chooseTables(s.tables)
	chosen := slices.DeleteFunc(slices.Clone(s.tables), func(t *table) bool { return choices[t].blocks == 0 })
	if err := s.each(ctx, chosen, func(t *table, file *sst.Table) error { return t.sampleBlocks(ctx, file, choices[t]) }); err != nil {
		return sample, 0, err
	}
	for _, t := range chosen {
		s.keys = append(s.keys, t.keys...)
	}
	sortKeys(s.keys)

	// The logs come first, because the owner deletes them soonest.
	logged, err := s.readLogs(ctx, logs)
	if err != nil {
		return sample, 0, err
	}
	sample.Logs = logged.logs
	if err := s.each(ctx, s.tablesAboveKeys(), func(t *table, file *sst.Table) error { return s.markReplaced(ctx, t, file) }); err != nil {
		return sample, 0, err
	}
	sample.Keys = s.results(slices.Concat(s.keys, logged.keys))
	return sample, int(s.missing.Load()), nil
}

// outlines describes the tables. Each one's size includes its part of the blob files.
func outlines(dir string, version pebbledir.Version, entries []pebbledir.Table) []compactor.Table {
	referenced := map[uint64]float64{}
	for _, entry := range entries {
		for _, reference := range entry.BlobReferences {
			referenced[reference.Blob] += float64(reference.ValueSize)
		}
	}
	tables := make([]compactor.Table, len(entries))
	for i, entry := range entries {
		tables[i] = sst.Outline(dir, entry)
		for _, reference := range entry.BlobReferences {
			blob := version.Blobs[reference.Blob]
			size := float64(blob.Size) * float64(reference.ValueSize) / max(referenced[reference.Blob], 1)
			live := min(referenced[reference.Blob]/float64(max(blob.ValueSize, 1)), 1)
			tables[i].Size += int64(size)
			tables[i].SharedGarbage += int64(size * (1 - live))
		}
	}
	return tables
}

// each calls read for each of the tables, several at once. It counts those that are gone.
func (s *sampler) each(ctx context.Context, tables []*table, read func(*table, *sst.Table) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for _, t := range tables {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			err := sst.Use(s.dir, t.entry, func(file *sst.Table) error { return read(t, file) })
			if errors.Is(err, fs.ErrNotExist) {
				s.missing.Add(1)
				return nil
			}
			return err
		})
	}
	return group.Wait()
}

// results returns the keys in ascending order, each with the bytes that a rewrite would drop.
func (s *sampler) results(keys []*sampledKey) []compactor.SampledKey {
	// A live write in a log will compress as the tables do.
	var compressed, raw float64
	for _, t := range s.tables {
		compressed += t.compressed
		raw += t.raw
	}
	savedByFlush := 0.0
	if compressed < raw {
		savedByFlush = 1 - compressed/raw
	}
	sortKeys(keys)
	results := make([]compactor.SampledKey, len(keys))
	for i, k := range keys {
		results[i] = compactor.SampledKey{Key: k.key, Size: k.size, Dead: k.size * savedByFlush}
		if k.table != nil {
			outline := k.table.outline
			results[i].Table = outline.ID
			results[i].Dead = k.size * float64(outline.SharedGarbage) / float64(max(outline.Size, 1))
		}
		if k.dead.Load() {
			results[i].Dead = k.size
		}
	}
	return results
}

func sortKeys(keys []*sampledKey) {
	slices.SortStableFunc(keys, func(a, b *sampledKey) int { return bytes.Compare(a.key, b.key) })
}

// firstFrom returns the index of the first of the sorted keys that is not before key.
func firstFrom(keys []*sampledKey, key []byte) int {
	i, _ := slices.BinarySearchFunc(keys, key, func(k *sampledKey, key []byte) int { return bytes.Compare(k.key, key) })
	return i
}
