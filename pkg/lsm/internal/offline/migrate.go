package offline

import (
	"strconv"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// compressionNames maps each compression to its name in an OPTIONS file.
var compressionNames = map[store.Compression]string{
	store.NoCompression: "NoCompression", store.Snappy: "Snappy", store.Zstd: "ZSTD", store.MinLZ: "MinLZ",
}

// applyTargetLayout puts a migration's layout into the options that the store will be
// opened with. Those also replace the OPTIONS file, because the next job would otherwise
// undo the migration. It does nothing in other modes.
func (s *storeHandle) applyTargetLayout(req store.Request) error {
	if req.Mode != store.Migrate {
		return nil
	}
	want := req.Layout
	options := s.dir.Options
	if want.Compression == store.MinLZ && s.dir.NeedsV1() {
		return compactor.ErrNoMinLZ
	}
	if want.Compression != "" {
		options = options.WithLevels("compression", compressionNames[want.Compression])
	}
	switch {
	case want.BloomBits == store.NoBloom:
		options = options.WithLevels("filter_policy", "none")
	case want.BloomBits > 0:
		options = options.WithLevels("filter_policy", bloomPolicy)
		s.bloomBits = want.BloomBits
	}
	if want.BlockSize > 0 {
		options = options.WithLevels("block_size", strconv.Itoa(want.BlockSize))
	}
	switch want.Index {
	case store.FlatIndex:
		options = options.WithLevels("index_block_size", strconv.Itoa(compactor.FlatIndexSize))
	case store.PartitionedIndex:
		// Pebble's default: index blocks the size of data blocks.
		blockSize, _ := options.Level(compactor.Bottom, "block_size")
		options = options.WithLevels("index_block_size", blockSize)
	}
	s.dir.Options, s.optionsChanged = options, options.Text != s.dir.Options.Text
	return checkOptions(s.dir, s.driver.NoZstd)
}

// targetOf returns the target of a migration. Unless want sets the size of filters, any
// size matches, because the owner's choice is not recorded.
func targetOf(shape compactor.Shape, want store.Layout) (*compactor.Target, error) {
	for i, level := range shape.Layouts {
		if want.BloomBits == 0 && level.BloomBits > 0 {
			shape.Layouts[i].BloomBits = compactor.CustomFilter
		}
	}
	return compactor.NewTarget(shape, want)
}
