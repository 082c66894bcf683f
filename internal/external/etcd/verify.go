package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/tamp/tamp/pkg/store"
)

// maxHashAttempts limits how often the members are hashed anew because etcd's own compaction
// came in between.
const maxHashAttempts = 3

// errHistoryMoved reports hashes that cannot be compared, because revisions were dropped
// between them.
var errHistoryMoved = store.Errorf(store.CodeUnavailable, "etcd kept dropping revisions while the members were hashed; run again")

// digest is a member's hash of its keys, with their history from the revision compacted up to
// revision.
type digest struct {
	hash                uint32
	compacted, revision int64
}

func (d digest) String() string { return fmt.Sprintf("hashkv:%d@%d", d.hash, d.revision) }

// hashBefore returns the digest that all voting members share, if the job verifies.
func (j *job) hashBefore(ctx context.Context, v view) (digest, error) {
	if !j.req.Verify {
		return digest{}, nil
	}
	return j.hashLatest(ctx, v)
}

// hashAfter checks that all voting members still have the digest before, if the job verifies.
// If etcd has dropped revisions meanwhile, they can only be compared with each other.
func (j *job) hashAfter(ctx context.Context, v view, before digest) error {
	if !j.req.Verify {
		return nil
	}
	after, err := j.hashAll(ctx, v, before.revision)
	switch {
	case errors.Is(err, errHistoryMoved), err == nil && after.compacted != before.compacted:
		after, err = j.hashLatest(ctx, v)
		if err == nil {
			j.note("the members' hashes agreed before (%s) and after (%s); those two cannot be compared, because etcd dropped revisions in between", before, after)
		}
		return err
	case err != nil:
		return err
	case after != before:
		return store.Errorf(store.CodeMismatch, "the members' hash changed from %s to %s; restore the cluster from a snapshot", before, after)
	}
	j.result.Digest = after.String()
	return nil
}

// hashLatest returns the digest that all voting members share at their latest revision.
func (j *job) hashLatest(ctx context.Context, v view) (digest, error) {
	for attempt := 1; ; attempt++ {
		d, err := j.hashAll(ctx, v, commonRevision(v))
		if !errors.Is(err, errHistoryMoved) || attempt == maxHashAttempts {
			return d, err
		}
		if v, err = j.awaitHealth(ctx); err != nil {
			return digest{}, err
		}
	}
}

// hashAll returns the digest that all voting members share at a revision. It asks one at a
// time, because a member holds back its writes while it reads its whole file.
func (j *job) hashAll(ctx context.Context, v view, revision int64) (digest, error) {
	j.progress = store.Progress{Phase: store.PhaseVerify}
	j.report("")
	voters := v.voters()
	digests := make([]digest, len(voters))
	for i, m := range voters {
		var err error
		if digests[i], err = hashOf(ctx, m, revision); err != nil {
			return digest{}, fmt.Errorf("hash %s: %w", m.name, cmp.Or(ctx.Err(), err))
		}
	}
	return sharedDigest(voters, digests)
}

// sharedDigest returns the digest of the members if they all have the same.
func sharedDigest(members []member, digests []digest) (digest, error) {
	first := digests[0]
	for i, d := range digests {
		if d.compacted != first.compacted {
			return digest{}, errHistoryMoved
		}
		if d != first {
			return digest{}, store.Errorf(store.CodeMismatch, "members %s and %s hold different data (%s and %s); "+
				"find the odd one with `etcdctl endpoint hashkv`, and replace it", members[0].name, members[i].name, first, d)
		}
	}
	return first, nil
}

// hashOf returns one member's digest at a revision.
func hashOf(ctx context.Context, m member, revision int64) (digest, error) {
	ctx, cancel := context.WithTimeout(ctx, longRequestTimeout)
	defer cancel()
	maintenance := pb.NewMaintenanceClient(m.conn)
	reply, err := maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: revision})
	if isEtcdError(err, rpctypes.ErrCompacted) {
		// etcd 3.4 refuses the very revision at which it compacted, but hashes it as the latest.
		reply, err = maintenance.HashKV(ctx, &pb.HashKVRequest{})
		if err == nil && reply.GetHeader().GetRevision() != revision {
			return digest{}, errHistoryMoved
		}
	}
	return digest{hash: reply.GetHash(), compacted: reply.GetCompactRevision(), revision: revision}, explain(err)
}
