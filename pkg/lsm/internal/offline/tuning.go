package offline

import (
	"cmp"
	"runtime"
	"strconv"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

const maxConcurrency = 4

// ownersConfig returns the owner's options as a Config. The size of filters is inferred
// from tables, since the options do not record it.
func (s *storeHandle) ownersConfig(tables []compactor.Table) Config {
	dir := s.dir
	config := Config{Dir: dir, WAL: s.wal, Concurrency: min(runtime.GOMAXPROCS(0), maxConcurrency)}
	for level := range config.Levels {
		size, inherited := dir.Options.Level(level, "target_file_size")
		n, _ := strconv.ParseInt(size, 10, 64)
		config.Levels[level].TableSize = n << inherited
		if policy, _ := dir.Options.Level(level, "filter_policy"); policy == bloomPolicy {
			config.Levels[level].BloomBits = cmp.Or(s.bloomBits, compactor.BloomBits(tables, level))
		}
	}
	return config
}

// fitIntoRoom makes steps small enough for room bytes of free space. It sends tables down
// through every level, and has them cut small on the way. Pebble ends a table once it
// overlaps ten times its target size two levels down, which bounds the step that merges it
// into the bottom.
func (c *Config) fitIntoRoom(storeSize, room int64) {
	// Pebble counts target sizes from the base level, which follows the store's
	// size. Bottom tables keep the size they would have had.
	baseSize := cmp.Or(c.Dir.Options.Int("Options", "lbase_max_bytes"), 64<<20)
	depth := 1
	for size := storeSize * 9 / 10; depth < compactor.Bottom && size > baseSize; size /= 10 {
		depth++
	}
	c.Levels[compactor.Bottom].TableSize = max(min(c.Levels[depth].TableSize, room/4), compactor.MinTableSize)
	for level := 1; level < compactor.Bottom; level++ {
		c.Levels[level].TableSize = max(min(c.Levels[level].TableSize, room/80), compactor.MinTableSize)
	}
	c.BaseLevelSize = 1
	c.Concurrency = 1
}

// addIntermediateLevel keeps level 0 from merging straight into the bottom, as it does in
// a small store. One wide table would make that a single step, which rewrites everything
// and is lost on a cancel.
func (c *Config) addIntermediateLevel(storeSize int64) {
	const steps = 16
	c.BaseLevelSize = storeSize / 2
	c.Levels[2].TableSize = c.Levels[1].TableSize
	c.Levels[1].TableSize = max(min(c.Levels[1].TableSize, storeSize/steps/10), compactor.MinTableSize)
}

// narrowTables has level 0 cut into pieces that each lie over about one bottom table, so
// that few clean tables are rewritten along with the garbage. It is meant for stores with
// one level above the bottom; in larger ones those tables do not matter.
func (c *Config) narrowTables() {
	c.Levels[1].TableSize = max(min(c.Levels[1].TableSize, c.Levels[2].TableSize/10), compactor.MinTableSize)
}

// optionsLayout returns what the OPTIONS file says about a level's layout.
func optionsLayout(options pebbledir.Options, level int) store.Layout {
	compression, _ := options.Level(level, "compression")
	blockSize, _ := options.Level(level, "block_size")
	layout := store.Layout{Compression: compactor.CompressionNamed(compression)}
	layout.BlockSize, _ = strconv.Atoi(blockSize)
	if policy, _ := options.Level(level, "filter_policy"); policy == "none" {
		layout.BloomBits = store.NoBloom
	}
	return layout
}
