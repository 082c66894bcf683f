package stagetest

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// blobValueSize is the size from which an owner with blob files keeps a value in one.
const blobValueSize = 200

// dbV2 is a store that Pebble v2 has open.
type dbV2 struct {
	*pebble.DB
	owner   owner
	options *pebble.Options
}

func openV2(o owner) (db, error) {
	options := &pebble.Options{
		FormatMajorVersion: pebble.FormatMajorVersion(o.Format), WALDir: o.logDir(), Logger: quiet{},
		DisableAutomaticCompactions: !o.Compacts, L0StopWritesThreshold: 1000, MaxManifestFileSize: o.ManifestSize,
		MemTableSize: memTableSize, MemTableStopWritesThreshold: 8, LBaseMaxBytes: baseLevelSize,
	}
	for level := range options.Levels {
		options.TargetFileSizes[level] = int64(o.TableSize)
		options.Levels[level].BlockSize = o.BlockSize
		if o.Zstd {
			options.Levels[level].Compression = func() *sstable.CompressionProfile { return sstable.ZstdCompression }
		}
		if o.Filters {
			options.Levels[level].FilterPolicy = bloom.FilterPolicy(10)
		}
	}
	if o.Blobs {
		options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
			return pebble.ValueSeparationPolicy{Enabled: true, MinimumSize: blobValueSize, MaxBlobReferenceDepth: 5, TargetGarbageRatio: 0.2}
		}
	}
	if o.tuneV2 != nil {
		o.tuneV2(options)
	}
	options.EnsureDefaults()
	opened, err := pebble.Open(o.dir(), options)
	return dbV2{opened, o, options}, err
}

func (d dbV2) write(w write) error  { return writeTo(d.DB, w, pebble.NoSync) }
func (d dbV2) compact(s span) error { return d.Compact(context.Background(), s.start, s.end, false) }
func (d dbV2) snapshot() io.Closer  { return d.NewSnapshot() }

func (d dbV2) ingest(writes []write, excise *span) error {
	paths := []string{d.owner.tablePath()}
	file, err := vfs.Default.Create(paths[0], vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	options := d.options.MakeWriterOptions(0, d.TableFormat())
	if err := writeTable(sstable.NewWriter(objstorageprovider.NewFileWritable(file), options), writes); err != nil {
		return err
	}
	if excise == nil {
		return d.Ingest(context.Background(), paths)
	}
	_, err = d.IngestAndExcise(context.Background(), paths, nil, nil, pebble.KeyRange{Start: excise.start, End: excise.end})
	return err
}

func (d dbV2) firstIn(s span) (key []byte, err error) {
	iter, err := d.NewIter(&pebble.IterOptions{LowerBound: s.start, UpperBound: s.end})
	if err != nil {
		return nil, err
	}
	if iter.First() {
		key = bytes.Clone(iter.Key())
	}
	return key, iter.Close()
}

func (d dbV2) list() ([]string, error) {
	if err := d.CheckLevels(nil); err != nil {
		return nil, err
	}
	iter, err := d.NewIter(&pebble.IterOptions{KeyTypes: pebble.IterKeyTypePointsAndRanges})
	if err != nil {
		return nil, err
	}
	lines, err := listAll(iter, d.Get)
	return lines, errors.Join(err, iter.Close())
}
