package offline

import (
	"bytes"
	"errors"
	"strings"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

const (
	bytewise    = compactor.Bytewise
	bloomPolicy = "rocksdb.BuiltinBloomFilter"
	// filterProbes bounds the tables whose filters checkFilters tries.
	filterProbes = 16
)

// needsOwner returns the error for a store that depends on code which only its owner has.
func needsOwner(what, name string) error {
	return store.Errorf(store.CodeUnsupported, "the store uses the %s %q, which only its owner's code has; "+
		"compact it online by embedding tamp in the owner with lsm.Attach", what, name)
}

// checkOptions refuses a store whose options name code that tamp lacks.
func checkOptions(dir pebbledir.Dir, noZstd error) error {
	option := func(name string) string { return dir.Options.Get("Options", name) }
	if option("comparer") == "" || option("merger") == "" {
		return store.Errorf(store.CodeDamaged, "its OPTIONS file is incomplete; restore the store from a backup")
	}
	if name := option("comparer"); name != bytewise {
		return needsOwner("comparer", name)
	}
	if name := option("merger"); name != "pebble.concatenate" && name != "nullptr" {
		return needsOwner("merger", name)
	}
	if name := option("key_schema"); name != "" && !strings.HasPrefix(name, "DefaultKeySchema("+bytewise+",") {
		return needsOwner("key schema", name)
	}
	if names := compactor.ForeignCollectors(option("table_property_collectors")); len(names) > 0 {
		return needsOwner("property collector", names[0])
	}
	if name := option("cleaner"); name != "" && name != "delete" {
		return store.Errorf(store.CodeUnsupported, "the store's cleaner, %q, keeps replaced files, so compacting would free "+
			"nothing; have the owner open it once with the default cleaner", name)
	}
	if dir.Remote || dir.Options.Int("Options", "create_on_shared") != 0 {
		return store.Errorf(store.CodeUnsupported, "the store keeps tables in remote storage, which only its owner can reach; "+
			"compact it online by embedding tamp in the owner with lsm.Attach")
	}
	for level := range compactor.Levels {
		if name, _ := dir.Options.Level(level, "filter_policy"); name != "" && name != "none" && name != bloomPolicy {
			return needsOwner("filter policy", name)
		}
		if noZstd != nil && optionsLayout(dir.Options, level).Compression == store.Zstd {
			return noZstd
		}
	}
	return nil
}

// checkTables refuses tables that a rewrite would not reproduce.
func checkTables(tables []compactor.Table, noZstd error) error {
	for _, t := range tables {
		if len(t.Collectors) > 0 {
			return needsOwner("property collector", t.Collectors[0])
		}
		if noZstd != nil && t.Compression == store.Zstd {
			return noZstd
		}
	}
	return nil
}

// checkFilters refuses a store whose owner kept the default comparer's name but gave it a
// Split function. The owner's filters hold prefixes. tamp's would hold whole keys, which
// the owner's prefix seeks would then miss. Such a store is recognised by a filter that
// denies a key which exists.
func checkFilters(db compactor.DB, tables []compactor.Table) (err error) {
	filtered := compactor.Select(tables, func(t compactor.Table) bool { return t.FilterSize > 0 })
	iter, err := db.NewIterator(false)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()
	for i := 0; i < len(filtered); i += len(filtered)/filterProbes + 1 {
		for _, key := range [][]byte{filtered[i].Start, filtered[i].End} {
			iter.SetBounds(key, compactor.Successor(key))
			if iter.First() && !iter.SeekPrefixGE(bytes.Clone(key)) && iter.Error() == nil {
				return needsOwner("custom Split function of the comparer", bytewise)
			}
			if err := iter.Error(); err != nil {
				return err
			}
		}
	}
	return nil
}
