package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/tamp/tamp/pkg/store"
)

// maxMoves is the most times that a job moves the leadership. It needs more than one move only
// if the leadership comes back.
const maxMoves = 3

// job is one call of Compact.
type job struct {
	config    Config
	req       store.Request
	onMembers func([]store.Member)
	session   *session

	// members is nil until the cluster has been healthy once.
	members []store.Member
	// handled holds the ids of the members that were defragmented or skipped.
	handled map[uint64]bool
	// defragmented holds the names of the members that are done, in order.
	defragmented []string
	// droppedBefore is the revision before which this job dropped the history, or 0.
	droppedBefore int64
	moves         int
	progress      store.Progress
	result        store.Result
}

// run does the job. A failure says first what was done, because a record clips long messages.
func (j *job) run(ctx context.Context) (store.Result, error) {
	began := time.Now()
	j.progress.Phase = store.PhaseScan
	if err := j.connect(ctx); err != nil {
		return store.Result{}, err
	}
	defer j.session.close()
	err := j.steps(ctx)
	j.onMembers(j.members)
	if err != nil {
		return store.Result{}, j.withWorkDone(err)
	}
	j.result.Members = j.members
	for _, m := range j.members {
		if !m.Learner {
			j.result.Before += m.Size
			j.result.After += cmp.Or(m.After, m.Size) // A member that has left freed nothing.
		}
	}
	if len(j.defragmented) == 0 && j.result.Skipped == "" {
		j.result.Skipped = "no member has enough garbage"
	}
	j.result.Duration = time.Since(began)
	return j.result, nil
}

// steps takes the steps that the package's comment lists.
func (j *job) steps(ctx context.Context) error {
	v, err := j.awaitHealth(ctx)
	if err != nil {
		return err
	}
	for _, m := range v.members {
		j.members = append(j.members, v.describe(m))
	}
	if j.req.Mode == store.Migrate {
		j.result.Skipped = skippedMigration
		for _, m := range v.members {
			j.skip(v, m, skippedMigration)
		}
		return nil
	}
	if j.req.Rate > 0 {
		j.note("the rate was not applied, because etcd defragments at its own speed")
	}
	// The members are compared before any history goes, since it may be needed to repair one.
	before, err := j.hashBefore(ctx, v)
	if err != nil {
		return err
	}
	if j.config.DropRevisions {
		if err := j.dropRevisions(ctx, v); err != nil {
			return err
		}
		if v, err = j.awaitHealth(ctx); err != nil {
			return err
		}
		if before, err = j.hashBefore(ctx, v); err != nil {
			return err
		}
	}
	if v, err = j.defragmentAll(ctx, v); err != nil {
		return err
	}
	if err := j.hashAfter(ctx, v, before); err != nil {
		return err
	}
	return j.disarm(ctx, v)
}

// defragmentAll deals with every member, and returns the view after the last. Each
// defragmentation directly follows a view in which the whole cluster was healthy.
func (j *job) defragmentAll(ctx context.Context, v view) (_ view, err error) {
	// The view is out of date after the time that hashes take.
	if j.req.Verify {
		if v, err = j.awaitHealth(ctx); err != nil {
			return v, err
		}
	}
	if v, err = j.refreshGarbage(ctx, v); err != nil {
		return v, err
	}
	j.progress = store.Progress{Phase: store.PhaseCompact}
	for _, m := range v.voters() {
		j.progress.Total += m.size
	}
	for {
		m, found := nextMember(v, j.handled)
		if !found {
			return v, nil
		}
		if reason := skipReason(m, threshold(j.req, v)); reason != "" {
			j.skip(v, m, reason)
			continue
		}
		if next, found := successor(v, j.handled); found && m.leads() {
			err = j.moveLeader(ctx, m, next)
		} else {
			err = j.defragment(ctx, v, m)
		}
		if err != nil {
			return v, err
		}
		if v, err = j.awaitHealth(ctx); err != nil {
			return v, err
		}
	}
}

// skip records that a member is left alone.
func (j *job) skip(v view, m member, reason string) {
	entry := j.measure(v, m)
	entry.Skipped = reason
	entry.After = m.size
	j.finish(m)
}

// defragment has one member rewrite its file, and records its size and pause.
func (j *job) defragment(ctx context.Context, v view, m member) error {
	j.report("")
	// etcd goes on when the request is cancelled, so the job waits to learn how it ended.
	requestCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longRequestTimeout)
	defer cancel()
	began := time.Now()
	ended := make(chan error, 1)
	go func() {
		_, err := pb.NewMaintenanceClient(m.conn).Defragment(requestCtx, &pb.DefragmentRequest{})
		ended <- err
	}()
	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
		j.report("etcd cannot interrupt the defragmentation of " + m.name)
		err = <-ended
	}
	if requestCtx.Err() != nil && err != nil {
		return store.Errorf(store.CodeUnavailable, "the defragmentation of %s has not ended within %s; see that member's log", m.name, longRequestTimeout)
	}
	if err != nil {
		return fmt.Errorf("defragment %s: %w", m.name, explain(err))
	}
	entry := j.measure(v, m)
	entry.Pause = time.Since(began)
	j.result.Pause = max(j.result.Pause, entry.Pause)
	j.defragmented = append(j.defragmented, m.name)

	after := m
	if err := j.session.readStatus(requestCtx, &after, m.url); err != nil {
		return fmt.Errorf("measure %s after its defragmentation: %w", m.name, err)
	}
	entry.After = after.size
	j.result.Written += after.size
	j.finish(m)
	return nil
}

// moveLeader hands the leadership from one member to another.
func (j *job) moveLeader(ctx context.Context, from, to member) error {
	if j.moves == maxMoves {
		return store.Errorf(store.CodeUnavailable, "%s still leads after %d moves of the leadership; stop whatever moves it back, and run again", from.name, maxMoves)
	}
	j.moves++
	requestCtx, cancel := context.WithTimeout(ctx, j.config.CommandTimeout)
	defer cancel()
	_, err := pb.NewMaintenanceClient(from.conn).MoveLeader(requestCtx, &pb.MoveLeaderRequest{TargetID: to.id})
	switch {
	case err == nil:
		j.note("the leadership moved from %s to %s", from.name, to.name)
	case ctx.Err() != nil:
		return ctx.Err()
	case !isEtcdError(err, rpctypes.ErrNotLeader): // If it has moved by itself, the next view shows that.
		return fmt.Errorf("move the leadership from %s to %s: %w", from.name, to.name, explain(err))
	}
	return nil
}

// entry returns a member's part of the result, and adds one for a member that joined during
// the job.
func (j *job) entry(v view, m member) *store.Member {
	i := slices.IndexFunc(j.members, func(entry store.Member) bool { return entry.ID == formatID(m.id) })
	if i < 0 {
		i = len(j.members)
		j.members = append(j.members, v.describe(m))
	}
	return &j.members[i]
}

// measure returns a member's part of the result, with the sizes that it has when its turn comes.
func (j *job) measure(v view, m member) *store.Member {
	entry := j.entry(v, m)
	entry.Size = m.size
	entry.Reclaimable = m.garbage()
	return entry
}

// finish counts a member as dealt with.
func (j *job) finish(m member) {
	j.handled[m.id] = true
	if !m.learner {
		j.progress.Done = min(j.progress.Done+m.size, j.progress.Total)
	}
	j.onMembers(j.members)
	j.report("")
}

// report publishes the progress, with the reason for a wait if there is one.
func (j *job) report(waiting string) {
	j.progress.Waiting = j.config.word(waiting)
	j.req.OnProgress(j.progress)
}

func (j *job) note(format string, args ...any) {
	j.result.Notes = append(j.result.Notes, fmt.Sprintf(format, args...))
}

// withWorkDone puts what the job has changed in front of its error.
func (j *job) withWorkDone(err error) error {
	done := "no member was defragmented"
	if len(j.defragmented) > 0 {
		done = "already defragmented: " + strings.Join(j.defragmented, ", ")
	}
	if j.droppedBefore > 0 {
		done = fmt.Sprintf("the revisions before %d were dropped; %s", j.droppedBefore, done)
	}
	return fmt.Errorf("%s; %w", done, err)
}
