package stagetest

import (
	"bytes"
	"errors"
	"io"

	"github.com/cockroachdb/pebble"
	"github.com/cockroachdb/pebble/bloom"
	"github.com/cockroachdb/pebble/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/sstable"
	"github.com/cockroachdb/pebble/vfs"
)

// dbV1 is a store that Pebble v1 has open.
type dbV1 struct {
	*pebble.DB
	owner   owner
	options *pebble.Options
}

func openV1(o owner) (db, error) {
	level := pebble.LevelOptions{TargetFileSize: int64(o.TableSize), BlockSize: o.BlockSize}
	if o.Zstd {
		level.Compression = pebble.ZstdCompression
	}
	if o.Filters {
		level.FilterPolicy = bloom.FilterPolicy(10)
	}
	// Pebble v1 needs a Split function for range keys, and to use its filters in a lookup.
	comparer := *pebble.DefaultComparer
	comparer.Split = func(key []byte) int { return len(key) }
	options := &pebble.Options{
		FormatMajorVersion: pebble.FormatMajorVersion(o.Format), WALDir: o.logDir(), Logger: quiet{}, Comparer: &comparer,
		DisableAutomaticCompactions: !o.Compacts, L0StopWritesThreshold: 1000, MaxManifestFileSize: o.ManifestSize,
		MemTableSize: memTableSize, MemTableStopWritesThreshold: 8, LBaseMaxBytes: baseLevelSize,
		Levels: []pebble.LevelOptions{level, level, level, level, level, level, level},
	}
	options.Experimental.EnableValueBlocks = func() bool { return true }
	if o.tuneV1 != nil {
		o.tuneV1(options)
	}
	opened, err := pebble.Open(o.dir(), options.EnsureDefaults())
	return dbV1{opened, o, options}, err
}

func (d dbV1) write(w write) error  { return writeTo(d.DB, w, pebble.NoSync) }
func (d dbV1) compact(s span) error { return d.Compact(s.start, s.end, false) }
func (d dbV1) snapshot() io.Closer  { return d.NewSnapshot() }

func (d dbV1) ingest(writes []write, excise *span) error {
	paths := []string{d.owner.tablePath()}
	file, err := vfs.Default.Create(paths[0])
	if err != nil {
		return err
	}
	options := d.options.MakeWriterOptions(0, d.FormatMajorVersion().MaxTableFormat())
	if err := writeTable(sstable.NewWriter(objstorageprovider.NewFileWritable(file), options), writes); err != nil {
		return err
	}
	if excise == nil {
		return d.Ingest(paths)
	}
	_, err = d.IngestAndExcise(paths, nil, pebble.KeyRange{Start: excise.start, End: excise.end})
	return err
}

func (d dbV1) firstIn(s span) (key []byte, err error) {
	iter, err := d.NewIter(&pebble.IterOptions{LowerBound: s.start, UpperBound: s.end})
	if err != nil {
		return nil, err
	}
	if iter.First() {
		key = bytes.Clone(iter.Key())
	}
	return key, iter.Close()
}

func (d dbV1) list() ([]string, error) {
	if err := d.CheckLevels(nil); err != nil {
		return nil, err
	}
	options := &pebble.IterOptions{}
	if d.owner.Format >= formatRangeKeys {
		options.KeyTypes = pebble.IterKeyTypePointsAndRanges
	}
	iter, err := d.NewIter(options)
	if err != nil {
		return nil, err
	}
	lines, err := listAll(iter, d.Get)
	return lines, errors.Join(err, iter.Close())
}
