package lsmv1

import (
	"errors"
	"slices"

	"github.com/cockroachdb/pebble"
	"github.com/cockroachdb/pebble/bloom"
	"github.com/cockroachdb/pebble/sstable"
	"github.com/cockroachdb/pebble/vfs"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/offline"
	"github.com/tamp/tamp/pkg/store"
)

var driver = offline.Driver{Accept: accept, Open: open, NoZstd: errNoZstd}

// accept fails for a store that this version of Pebble cannot open.
func accept(dir pebbledir.Dir) error {
	if dir.Format > int(pebble.FormatNewest) {
		return store.Errorf(store.CodeUnsupported, "Pebble v1 cannot open format %d; use package lsm", dir.Format)
	}
	if dir.Options.Get("WAL Failover", "secondary_dir") != "" {
		return store.Errorf(store.CodeUnsupported, "Pebble v1 cannot read a failover WAL; use package lsm")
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
		return nil, store.Errorf(store.CodeUnsupported, "tamp does not understand the store's OPTIONS file: %w", err)
	}
	o.FS = files{FS: vfs.Default, disk: config.Disk}
	o.Logger = config.Disk
	o.EventListener = &pebble.EventListener{BackgroundError: config.Disk.BackgroundError}
	o.ReadOnly = config.ReadOnly
	o.ErrorIfNotExists = true
	o.DisableAutomaticCompactions = true
	o.DisableWAL = true
	o.MemTableSize = offline.MemTableSize
	o.MaxOpenFiles = offline.MaxOpenFiles
	o.MaxManifestFileSize = offline.MaxManifestSize
	o.L0StopWritesThreshold = max(offline.NoStall, o.L0CompactionThreshold)
	o.MemTableStopWritesThreshold = offline.NoStall
	o.TargetByteDeletionRate = 0
	o.Experimental.TableCacheShards = config.Concurrency
	o.Experimental.MultiLevelCompactionHeuristic = pebble.NoMultiLevel{}
	o.MaxConcurrentCompactions = func() int { return config.Concurrency }
	o.WALDir = config.WAL.Primary

	// Reading range keys needs a Split. This one means the same as none.
	comparer := *pebble.DefaultComparer
	comparer.Split = func(key []byte) int { return len(key) }
	o.Comparer = &comparer

	withCache := o.EnsureDefaults().Clone() // so that CheckTable shares no cache
	withCache.Cache = pebble.NewCache(offline.CacheSize)
	defer withCache.Cache.Unref()
	db, err := pebble.Open(config.Dir.Path, withCache)
	return opened{database{db: db, options: o}}, err
}

// ownersOptions returns the options in the store's OPTIONS file, with the table sizes and
// filters of config.
func ownersOptions(config offline.Config) (*pebble.Options, error) {
	o := &pebble.Options{}
	if err := o.Parse(config.Dir.Options.Text, &pebble.ParseHooks{SkipUnknown: func(_, _ string) bool { return true }}); err != nil {
		return nil, err
	}
	o.FormatMajorVersion = pebble.FormatMajorVersion(config.Dir.Format)
	if config.BaseLevelSize > 0 {
		o.LBaseMaxBytes = config.BaseLevelSize
	}
	if len(o.Levels) == 0 {
		o.Levels = make([]pebble.LevelOptions, 1)
	}
	levels := make([]pebble.LevelOptions, len(config.Levels))
	for i, level := range config.Levels {
		levels[i] = o.Level(i)
		levels[i].TargetFileSize = level.TableSize
		if level.BloomBits > 0 {
			levels[i].FilterPolicy = bloom.FilterPolicy(level.BloomBits)
		}
	}
	o.Levels = levels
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
	reader, err := sstable.NewReader(readable, o.options.MakeReaderOptions())
	if err != nil {
		return err // NewReader has closed the file
	}
	if layout, err := reader.Layout(); err == nil && offline.ChecksumsMatch(file, allBlocks(layout)) {
		return reader.Close()
	}
	return errors.Join(reader.ValidateBlockChecksums(), reader.Close())
}

// allBlocks lists a table's blocks, except those that were already checked by opening the
// table and reading its layout.
func allBlocks(layout *sstable.Layout) (blocks []compactor.Block) {
	handles := append(slices.Clone(layout.ValueBlock), layout.RangeDel, layout.RangeKey, layout.Filter)
	for _, data := range layout.Data {
		handles = append(handles, data.BlockHandle)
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
