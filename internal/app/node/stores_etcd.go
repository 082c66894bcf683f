package node

import (
	"errors"
	"strings"

	"github.com/tamp/tamp/internal/external/etcd"
	"github.com/tamp/tamp/pkg/messages"
)

// EtcdStore returns the configured store of a running etcd cluster. table is
// DATABASE.TABLE[.PARTITION].
func EtcdStore(table string, cluster *etcd.Cluster) (StoreGlob, error) {
	scope, ok := parseTable(table)
	if !ok || strings.Contains(table, "=") {
		return StoreGlob{}, errors.New("write it as DATABASE.TABLE[.PARTITION], such as etcd.main")
	}
	return StoreGlob{scope: scope, etcd: cluster}, scope.Validate()
}

// addEtcd gives the executor the etcd cluster of g, unless it has it already, and returns its
// bucket. It does not connect, so a cluster that is down stays in the plan and fails there.
// owners holds the bucket of each store that this refresh has seen.
func (s *storeSet) addEtcd(g StoreGlob, owners map[string]messages.Bucket) (messages.Bucket, error) {
	name := g.etcd.Name()
	bucket := messages.Bucket{Database: g.scope.Database, Table: g.scope.Table, Partition: g.scope.Partition, Name: name}
	if owner, taken := owners[name]; taken {
		return bucket, errors.New("the same store as " + owner.String())
	}
	if !s.added[bucket] {
		if err := s.exec.Add(bucket, g.etcd); err != nil {
			return bucket, err
		}
		s.added[bucket] = true
		s.log.Info("store added", "bucket", bucket.String())
	}
	owners[name] = bucket
	return bucket, nil
}
