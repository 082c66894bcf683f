package lsm

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/offline"
	"github.com/tamp/tamp/pkg/store"
)

var driver = offline.Driver{Accept: accept, Open: open}

// accept fails for a store that this version of Pebble cannot open.
func accept(dir pebbledir.Dir) error {
	if dir.NeedsV1() {
		return store.Errorf(store.CodeUnsupported, "Pebble v2 cannot open format %d; use package lsmv1", dir.Format)
	}
	return nil
}

// opened is a closed store that tamp has opened.
type opened struct {
	database
}

// open opens a closed store with its owner's table options. It turns off the WAL and all
// automatic work, so that only the job changes the store.
func open(config offline.Config) (offline.DB, error) {
	o, err := ownersOptions(config)
	if err != nil {
		return nil, err
	}
	o.FS = files{FS: vfs.Default, disk: config.Disk}
	o.Logger = config.Disk
	o.EventListener = &pebble.EventListener{
		BackgroundError: config.Disk.BackgroundError,
		DataCorruption:  func(pebble.DataCorruptionInfo) {}, // the read fails too; the default exits
	}
	o.ReadOnly = config.ReadOnly
	o.ErrorIfNotExists = true
	o.DisableAutomaticCompactions = true
	o.DisableTableStats = true
	o.DisableWAL = true
	o.CacheSize = offline.CacheSize
	o.MemTableSize = offline.MemTableSize
	o.MaxOpenFiles = offline.MaxOpenFiles
	o.MaxManifestFileSize = offline.MaxManifestSize
	o.L0StopWritesThreshold = max(offline.NoStall, o.L0CompactionThreshold)
	o.MemTableStopWritesThreshold = offline.NoStall
	o.TargetByteDeletionRate = 0
	o.Experimental.FileCacheShards = config.Concurrency
	o.Experimental.MultiLevelCompactionHeuristic = pebble.NoMultiLevel{}
	o.CompactionConcurrencyRange = func() (int, int) { return config.Concurrency, config.Concurrency }

	// The directories are found already, and may be spelled unlike the owner's.
	o.WALDir = config.WAL.Primary
	o.WALFailover = nil
	o.Unsafe.AllowMissingWALDirs = true
	if dir := config.WAL.Failover; dir != "" {
		o.WALRecoveryDirs = []wal.Dir{{FS: o.FS, Dirname: dir}}
	}

	// At depth 0 every compaction writes new blob files instead of keeping the old
	// ones with their dead values. Open would reject it.
	var isOpen atomic.Bool
	owners := o.Experimental.ValueSeparationPolicy()
	o.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		policy := owners
		if isOpen.Load() {
			policy.MaxBlobReferenceDepth = 0
		}
		return policy
	}
	o.EnsureDefaults()
	db, err := pebble.Open(config.Dir.Path, o)
	isOpen.Store(true)
	return opened{database{db: db, options: o}}, err
}

// ownersOptions returns the options in the store's OPTIONS file, with the table sizes and
// filters of config.
func ownersOptions(config offline.Config) (*pebble.Options, error) {
	o := &pebble.Options{}
	if err := o.Parse(config.Dir.Options.Text, &pebble.ParseHooks{SkipUnknown: func(_, _ string) bool { return true }}); err != nil {
		return nil, store.Errorf(store.CodeUnsupported, "tamp does not understand the store's OPTIONS file: %w", err)
	}
	o.FormatMajorVersion = pebble.FormatMajorVersion(config.Dir.Format)
	columnar := config.Dir.Options.Get("Options", "enable_columnar_blocks") == "true" // Pebble omits a false
	o.Experimental.EnableColumnarBlocks = func() bool { return columnar }
	if config.BaseLevelSize > 0 {
		o.LBaseMaxBytes = config.BaseLevelSize
	}
	for i, level := range config.Levels {
		o.TargetFileSizes[i] = level.TableSize
		o.Levels[i].FilterPolicy = pebble.NoFilterPolicy
		if level.BloomBits > 0 {
			o.Levels[i].FilterPolicy = bloom.FilterPolicy(level.BloomBits)
		}
	}
	return o, nil
}

func (o opened) CheckTable(path string) error {
	file, err := o.options.FS.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	reader, err := sstable.NewReader(context.Background(), readable, o.options.MakeReaderOptions())
	if err != nil {
		return errors.Join(err, readable.Close())
	}
	if layout, err := reader.Layout(); err == nil && offline.ChecksumsMatch(file, allBlocks(layout)) {
		return reader.Close()
	}
	return errors.Join(reader.ValidateBlockChecksums(), reader.Close())
}

// allBlocks lists a table's blocks, except those that were already checked by opening the
// table and reading its layout.
func allBlocks(layout *sstable.Layout) (blocks []compactor.Block) {
	handles := append(slices.Clone(layout.ValueBlock), layout.RangeDel, layout.RangeKey, layout.BlobReferenceIndex)
	for _, filter := range layout.Filter {
		handles = append(handles, filter.Handle)
	}
	for _, data := range layout.Data {
		handles = append(handles, data.Handle)
	}
	for _, handle := range handles {
		blocks = append(blocks, compactor.Block{Offset: int64(handle.Offset), Length: int64(handle.Length)})
	}
	return blocks
}

func (o opened) Write(writes []offline.NoOpWrite) error {
	batch := o.db.NewBatch()
	defer batch.Close() //nolint:errcheck // only returns it to a pool
	if err := offline.Fill(batch, writes); err != nil {
		return err
	}
	if err := batch.Commit(pebble.NoSync); err != nil {
		return err
	}
	return o.db.Flush()
}

func (o opened) Close() error { return o.db.Close() }
