package etcd

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tamp/tamp/pkg/store"
)

// skippedMigration is the reason for which a migration leaves a cluster alone. It is no
// failure, because a migration's scope may hold other stores too.
const skippedMigration = "etcd chooses its own layout, so there is nothing to migrate"

// Cluster is a running etcd cluster as one store. Its sizes are the sums over the voting
// members. It keeps no connection between calls.
type Cluster struct {
	config     Config
	compacting sync.Mutex
	latest     atomic.Pointer[[]store.Member]
}

// New checks the configuration and its certificates, and returns the cluster without
// connecting to it.
func New(config Config) (*Cluster, error) {
	config, err := config.normalize()
	if err == nil {
		_, err = config.loadTLS()
	}
	if err != nil {
		return nil, config.wordError(store.Errorf(store.CodeInvalid, "%w", err))
	}
	return &Cluster{config: config}, nil
}

// Name returns the first endpoint, under which the cluster is shown.
func (c *Cluster) Name() string { return c.config.Endpoints[0] }

// LatestMembers returns the members as the latest Estimate or Compact left them. It serves
// where no result has them: after a dry run, and after a job that failed or was cancelled.
func (c *Cluster) LatestMembers() []store.Member {
	if members := c.latest.Load(); members != nil {
		return slices.Clone(*members)
	}
	return nil
}

func (c *Cluster) setLatest(members []store.Member) { c.latest.Store(new(slices.Clone(members))) }

// Compact implements store.Store. It defragments the members one at a time. After a cancel
// it waits for a running defragmentation, because etcd cannot interrupt one.
func (c *Cluster) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	req, err := req.Normalize()
	if err != nil {
		return store.Result{}, err
	}
	if !c.compacting.TryLock() {
		return store.Result{}, store.Errorf(store.CodeBusy, "the cluster is already being compacted; wait for that to end")
	}
	defer c.compacting.Unlock()
	c.setLatest(nil)
	j := &job{config: c.config, req: req, onMembers: c.setLatest, handled: map[uint64]bool{}}
	result, err := j.run(ctx)
	c.config.wordAll(result.Notes)
	return result, c.config.wordError(err)
}

// Estimate implements store.Store. It drops no revision, so it cannot count the space that
// old revisions take.
func (c *Cluster) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	req, err := req.Normalize()
	if err != nil {
		return store.Estimate{}, err
	}
	v, err := c.look(ctx)
	if err != nil {
		return store.Estimate{}, c.config.wordError(err)
	}
	estimate, members := estimateOf(v, req, c.config)
	estimate.Refusal = c.config.word(estimate.Refusal)
	estimate.Note = c.config.word(estimate.Note)
	c.setLatest(members)
	return estimate, nil
}

// Inspect implements store.Inspector. The figures are etcd's own, whether or not exact ones
// are asked for.
func (c *Cluster) Inspect(ctx context.Context, _ bool) (store.Info, error) {
	v, err := c.look(ctx)
	if err != nil {
		return store.Info{}, c.config.wordError(err)
	}
	info := store.Info{Engine: store.Etcd, InUse: true}
	for _, m := range v.members {
		info.Members = append(info.Members, v.describe(m))
		if !m.learner {
			info.Size += m.size
			info.Reclaimable += m.garbage()
		} else if m.unreachable != nil {
			info.Notes = append(info.Notes, "learner "+m.name+" cannot be reached: "+m.unreachable.Error())
		}
	}
	if err := checkHealth(v); err != nil {
		info.Notes = append(info.Notes, "a compaction cannot start now: "+err.Error())
	}
	if v.raised(alarmNoSpace) {
		info.Notes = append(info.Notes, noSpaceNote(v, c.config))
	}
	c.config.wordAll(info.Notes)
	return info, nil
}

// look returns one view of the cluster, with the quotas. It fails if a voting member gives no
// status, because the sums would then be wrong.
func (c *Cluster) look(ctx context.Context) (view, error) {
	s, err := connect(ctx, c.config)
	if err != nil {
		return view{}, err
	}
	defer s.close()
	v, err := s.observe(ctx)
	if err != nil {
		return view{}, err
	}
	s.addQuotas(ctx, v)
	return v, checkReachable(v)
}

// estimateOf predicts a job on the cluster in v, as a whole and for each member.
func estimateOf(v view, req store.Request, config Config) (store.Estimate, []store.Member) {
	estimate := store.Estimate{InUse: true}
	var members []store.Member
	for _, m := range v.members {
		described := v.describe(m)
		switch {
		case req.Mode == store.Migrate:
			described.Skipped = skippedMigration
		case config.DropRevisions: // The garbage that the threshold applies to is not there yet.
			described.Skipped = skipReason(m, 0)
		default:
			described.Skipped = skipReason(m, threshold(req, v))
		}
		members = append(members, described)
		if !m.learner {
			estimate.Before += m.size
			estimate.Live += m.size - m.garbage()
		}
		if described.Skipped == "" {
			estimate.Freed += m.garbage()
			estimate.Written += m.size - m.garbage()
		}
	}
	if req.Mode == store.Migrate {
		return estimate, members
	}
	estimate.SetRefusal(checkHealth(v))
	var notes []string
	if v.raised(alarmNoSpace) {
		notes = append(notes, noSpaceNote(v, config))
	}
	if config.DropRevisions {
		notes = append(notes, "a real run drops old revisions first, and frees their space too")
	}
	estimate.LowerBound = len(notes) > 0
	estimate.Note = strings.Join(notes, "; ")
	return estimate, members
}

// noSpaceNote describes a raised NOSPACE alarm before any job has run.
func noSpaceNote(v view, config Config) string {
	const note = "the NOSPACE alarm is raised, so etcd refuses writes"
	full := slices.ContainsFunc(v.voters(), func(m member) bool { return m.quota != 0 && !hasRoom(m.inUse, m.quota) })
	if full && !config.DropRevisions {
		return note + "; its data fills the quota, and old revisions count as data, which {drop-revisions} drops"
	}
	return note + "; a compaction disarms it for each member that is then below its quota"
}
