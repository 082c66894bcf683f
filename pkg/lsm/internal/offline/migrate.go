package offline

import (
	"strconv"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// compressionNames are those of an OPTIONS file.
var compressionNames = map[store.Compression]string{
	store.NoCompression: "NoCompression", store.Snappy: "Snappy", store.Zstd: "ZSTD", store.MinLZ: "MinLZ",
}

// applyTargetLayout makes a migration's target the store's options, from which all else
// follows. They also replace the OPTIONS file, or the next job would undo this one.
func (s *storeHandle) applyTargetLayout(req store.Request) error {
	if req.Mode != store.Migrate {
		return nil
	}
	want, options := req.Layout, s.dir.Options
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
		options, s.bloomBits = options.WithLevels("filter_policy", bloomPolicy), want.BloomBits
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

// targetOf leaves the size of filters alone unless it is asked for, since the
// owner's own choice is not recorded.
func targetOf(shape compactor.Shape, want store.Layout) (*compactor.Target, error) {
	for i, level := range shape.Layouts {
		if want.BloomBits == 0 && level.BloomBits > 0 {
			shape.Layouts[i].BloomBits = compactor.CustomFilter
		}
	}
	return compactor.NewTarget(shape, want)
}
