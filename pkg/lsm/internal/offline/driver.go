// Package offline compacts a Pebble store that nobody has open. It locks the
// store, proves that it understands it, and only then opens it for writing, with
// the owner's options and through a Disk that watches every file.
//
// All that differs between Pebble v1 and v2 is behind Driver.
package offline

import (
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// The options that tamp sets for its own use of a store. They shape no table,
// and never reach the OPTIONS file.
const (
	CacheSize    = 32 << 20
	MemTableSize = 16 << 20
	MaxOpenFiles = 256
	// MaxManifestSize keeps the MANIFEST from being rewritten in mid-job.
	MaxManifestSize = 128 << 20
	// NoStall as a threshold stops no write. With automatic compactions off, a
	// stall would never end.
	NoStall = 1 << 20
)

// Driver opens stores with one major version of Pebble. Its two values are in
// pkg/lsm/open.go and pkg/lsm/lsmv1/open.go.
type Driver struct {
	// Accept fails for a store that needs the other driver.
	Accept func(dir pebbledir.Dir) error
	// NoZstd is why this build cannot use zstd, or nil.
	NoZstd error
	Open   func(Config) (DB, error)
}

// Config says how to open a store. What it does not set comes from Dir.Options.
type Config struct {
	Dir      pebbledir.Dir
	WAL      pebbledir.WAL
	Disk     *Disk
	ReadOnly bool
	// Concurrency is the number of compactions that may run at once.
	Concurrency int
	Levels      [compactor.Levels]LevelConfig
	// BaseLevelSize is Pebble's LBaseMaxBytes, or 0 for the owner's.
	BaseLevelSize int64
}

// LevelConfig is one level's part of a Config.
type LevelConfig struct {
	// BloomBits is 0 for no filter.
	BloomBits int
	TableSize int64
}

// DB is a store that tamp has opened.
type DB interface {
	compactor.DB
	// CheckTable verifies the checksum of every block in a table file.
	CheckTable(path string) error
	// Write applies the no-op writes atomically and flushes them.
	Write(writes []NoOpWrite) error
	Close() error
}
