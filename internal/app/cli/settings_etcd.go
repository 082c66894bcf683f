package cli

import (
	"slices"

	"github.com/tamp/tamp/internal/app/config"
	"github.com/tamp/tamp/internal/app/node"
)

// etcdStoreOf reads a store of a configuration file that has the key etcd.
func etcdStoreOf(item config.Value) (node.StoreGlob, error) {
	for _, key := range slices.Concat([]string{"path", "group", "leads"}, hookFlagNames) {
		if item.HasKey(key) {
			return node.StoreGlob{}, item.Errorf("%s has no meaning with etcd, whose members tamp finds and orders itself; remove one of the two", key)
		}
	}
	var table string
	var opts etcdOptions
	flags := newEtcdFlags(&opts)
	etcdLoginFlags(flags, &opts)
	etcdJobFlags(flags, &opts)
	nameFlag(flags, &table, "table", "D.T[.P]", "")
	settings, err := item.Settings(flagNames(flags))
	if err != nil {
		return node.StoreGlob{}, err
	}
	for _, setting := range settings {
		flag := flags.Lookup(setting.Key)
		flag.Changed = true
		if err := setting.Apply(flag); err != nil {
			return node.StoreGlob{}, err
		}
	}
	cluster, err := opts.cluster(flags)
	if err != nil {
		return node.StoreGlob{}, item.Errorf("%w", err)
	}
	configured, err := node.EtcdStore(table, cluster)
	if err != nil {
		return node.StoreGlob{}, item.Errorf("table: %w", err)
	}
	return configured, nil
}
