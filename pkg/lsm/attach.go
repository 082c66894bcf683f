package lsm

import (
	"context"
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/online"
	"github.com/tamp/tamp/pkg/store"
)

// Shard is an open database that can be compacted while it serves.
type Shard struct{ online *online.Shard }

var _ store.Store = (*Shard)(nil)

// Attach returns the shard of an open database. opts must be the options that opened it;
// nil stands for Pebble's defaults. Attach starts nothing. Close the shard before the
// database; if the database is closed first, running calls fail with store.CodeClosed all
// the same.
func Attach(db *pebble.DB, opts *pebble.Options) (*Shard, error) {
	if db == nil {
		return nil, store.Errorf(store.CodeInvalid, "there is no database to attach; open it first")
	}
	// EnsureDefaults writes through pointers, so those are not shared.
	o := opts.Clone()
	o.EventListener = nil
	if o.FS == nil {
		o.FS = vfs.Default
	}
	if err := compactor.CatchPanic(func() error { o.EnsureDefaults(); return nil }); err != nil {
		return nil, store.Errorf(store.CodeInvalid, "these options cannot have opened a database: %w", err)
	}
	shard, err := online.New(attachedDB{database{db: db, options: o, stoppable: true}}, o.Comparer.Name, gatesOf(o.FS), online.NewCloseGuard(db))
	if err != nil {
		return nil, err
	}
	return &Shard{shard}, nil
}

// Compact rewrites what the request's mode calls for, while reads and writes go
// on. What cannot be done safely online is skipped, and named in the result's
// notes. After a cancel it returns when the running steps have ended: at once
// under options from Prepare.
func (s *Shard) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	return s.online.Compact(ctx, req)
}

// Estimate predicts what Compact would do. It only reads.
func (s *Shard) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	return s.online.Estimate(ctx, req)
}

// Close cancels the running calls, and waits until they no longer use the database,
// which stays open. They and all later calls fail with store.CodeClosed. Close may be
// called more than once, and always returns nil.
func (s *Shard) Close() error {
	s.online.Close()
	return nil
}

// attachedDB adapts an owner's open database to online.DB.
type attachedDB struct{ database }

func (s attachedDB) Ready() error {
	err := compactor.CatchPanic(func() error { return s.db.NewSnapshot().Close() })
	switch {
	case errors.Is(err, pebble.ErrClosed):
		return online.ErrClosed
	case s.options.ReadOnly:
		return online.ErrReadOnly
	}
	return err
}

// Tables lists the tables without the garbage in blob files. A compaction under the
// owner's options keeps its references to those files, and so cannot free it.
func (s attachedDB) Tables() ([]compactor.Table, error) {
	tables, err := s.database.Tables()
	for i, t := range tables {
		tables[i].Size = t.Size - t.SharedGarbage
		tables[i].SharedGarbage = 0
	}
	return tables, err
}

func (s attachedDB) Stats() online.Stats {
	m := s.db.Metrics()
	o := s.options
	stats := online.Stats{
		Compacted: m.Compact.InProgressBytes, Received: int64(m.WAL.BytesIn) + m.Flush.Count, FlushAttempts: m.Flush.Count,
		Unflushed: m.WAL.Size > 0 || o.DisableWAL, Snapshot: uint64(m.Snapshots.EarliestSeqNum),
		Zombies: int64(m.Table.ZombieSize + m.BlobFiles.ZombieSize), Logs: int64(m.WAL.PhysicalSize + m.WAL.ObsoletePhysicalSize),
		Compactions: int(m.Compact.NumInProgress), Flushes: int(m.Flush.NumInProgress),
		Level0: int(m.Levels[0].Sublevels), Level0Stop: o.L0StopWritesThreshold,
		MemTables: int64(m.MemTable.Size), MemTableSize: int64(o.MemTableSize),
		MemTableStop: int64(o.MemTableSize) * int64(o.MemTableStopWritesThreshold),
		HasBlobs:     m.BlobFiles.LiveCount > 0,
	}
	for _, level := range m.Levels {
		stats.Compacted += int64(level.TableBytesCompacted + level.BlobBytesCompacted)
	}
	if dead := 1 - float64(m.BlobFiles.ReferencedValueSize)/float64(max(m.BlobFiles.ValueSize, 1)); dead >= store.WorthRewriting {
		stats.BlobGarbage = int64(dead * float64(m.BlobFiles.LiveSize))
	}
	return stats
}

func (s attachedDB) StartFlush() (<-chan struct{}, error) { return s.db.AsyncFlush() }

func (s attachedDB) WhyNoForce(tables []compactor.Table) string {
	return online.WhyNoForce(s.options.Comparer.Name, s.options.Comparer.Split, len(s.options.BlockPropertyCollectors), tables)
}

func (s attachedDB) WriteNoOps(keys [][]byte) error {
	batch := s.db.NewBatch()
	defer batch.Close() //nolint:errcheck // only returns it to a pool
	if err := online.Fill(batch, s.options.Comparer.Split, keys); err != nil {
		return err
	}
	return batch.Commit(pebble.NoSync)
}

func (s attachedDB) Snapshot() (compactor.Source, func() error) {
	snapshot := s.db.NewSnapshot()
	return content{snapshot}, snapshot.Close
}

// Dir returns the database's directory. Pebble has no method for that, so it is derived
// from the path that a table would have.
func (s attachedDB) Dir() string {
	return s.options.FS.PathDir(s.db.ObjProvider().Path(objstorage.ObjectMetadata{FileType: tableFileType}))
}

func (s attachedDB) Files() online.Files { return ownersFiles{s.options.FS, s.options.WALDir != ""} }

// ownersFiles adapts the owner's file system to online.Files.
type ownersFiles struct {
	vfs.FS
	logsApart bool
}

func (f ownersFiles) LogsApart() bool { return f.logsApart }

func (f ownersFiles) Size(dir, name string) (int64, error) {
	info, err := f.Stat(f.PathJoin(dir, name))
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f ownersFiles) Free(dir string) (int64, error) {
	usage, err := f.GetDiskUsage(dir)
	if errors.Is(err, vfs.ErrUnsupported) {
		return math.MaxInt64 / 2, nil
	}
	return int64(min(usage.AvailBytes, math.MaxInt64/2)) + disk.RootReserve(dir), err
}

func (f ownersFiles) TryTable(dir string) error {
	path := f.PathJoin(dir, online.TrialTable)
	file, err := f.Create(path, "pebble-memtable-flush")
	if err != nil {
		return err
	}
	return online.Try(file, func() error { return f.Remove(path) })
}
