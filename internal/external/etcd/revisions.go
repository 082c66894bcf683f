package etcd

import (
	"cmp"
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// commonRevision returns the latest revision that every voting member has.
func commonRevision(v view) int64 {
	voters := v.voters()
	revision := voters[0].revision
	for _, m := range voters {
		revision = min(revision, m.revision)
	}
	return revision
}

// dropRevisions drops the history that the configuration does not keep, and waits until every
// voting member has removed it from its file.
//
// The first request drops the history in the whole cluster, but waits only for the member that
// gets it. The others answer the same request with ErrCompacted, once they have finished too.
func (j *job) dropRevisions(ctx context.Context, v view) error {
	revision := commonRevision(v) - j.config.KeepRevisions
	if revision > 1 {
		j.report("etcd is dropping old revisions")
		requestCtx, cancel := context.WithTimeout(ctx, longRequestTimeout)
		defer cancel()
		for _, m := range v.voters() {
			_, err := pb.NewKVClient(m.conn).Compact(requestCtx, &pb.CompactionRequest{Revision: revision, Physical: true})
			if err == nil {
				j.droppedBefore = revision
			} else if !isEtcdError(err, rpctypes.ErrCompacted) {
				return fmt.Errorf("drop the revisions before %d on %s, which etcd may still finish: %w", revision, m.name, cmp.Or(ctx.Err(), explain(err)))
			}
		}
	}
	if j.droppedBefore > 0 {
		j.note("the revisions before %d were dropped", revision)
	} else {
		j.note("there were no old revisions to drop")
	}
	return nil
}
