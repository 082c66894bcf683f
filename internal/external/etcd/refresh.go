package etcd

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	// refreshWrites is the number of commits after which etcd's figures show freed pages. The
	// first commit ends etcd's own read transaction, bbolt releases the pages after the second
	// at the latest, and the third updates the figures.
	refreshWrites = 3
	// leaseSeconds is the lifetime of the lease that writeEmptyLease grants.
	leaseSeconds = 10
)

// refreshGarbage has etcd count its free pages anew while a member would be skipped, and returns
// the latest view. etcd counts only when it commits, so an idle member can show none of its garbage.
func (j *job) refreshGarbage(ctx context.Context, v view) (_ view, err error) {
	for range refreshWrites {
		voters := v.voters()
		skipsOne := slices.ContainsFunc(voters, func(m member) bool { return skipReason(m, threshold(j.req, v)) != "" })
		if !skipsOne || v.raised(alarmNoSpace) { // etcd grants no lease under the alarm.
			break
		}
		if err := j.writeEmptyLease(ctx, voters[0]); err != nil {
			j.note("etcd's garbage figures may be too low, because it granted no lease: %s", explain(err))
			return j.awaitHealth(ctx)
		}
		// The health check takes longer than the 100 ms for which etcd batches writes, so each
		// write gets its own commit.
		if v, err = j.awaitHealth(ctx); err != nil {
			return v, err
		}
	}
	return v, nil
}

// writeEmptyLease grants and revokes a lease, which is a write that makes no key and no revision.
func (j *job) writeEmptyLease(ctx context.Context, through member) error {
	ctx, cancel := context.WithTimeout(ctx, j.config.CommandTimeout)
	defer cancel()
	leases := pb.NewLeaseClient(through.conn)
	lease, err := leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: leaseSeconds})
	if err != nil {
		return err
	}
	_, _ = leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: lease.GetID()}) // It expires otherwise.
	return nil
}
