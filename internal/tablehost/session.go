package tablehost

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

const (
	lookEvery = service.PollInterval / 5
	// busyBuckets is how many buckets upload at once, and startingBuckets how many start.
	// Thousands at once would swamp NATS, time out together, and start again together.
	busyBuckets     = 8
	startingBuckets = 16
)

// session is a host under one lease.
type session struct {
	*Host
	clusterState *state.State
	tableCatalog catalog.Catalog
	snapshots    blob.Store
	lease        *lease.Lease
	cache        *pebble.Cache
	failures     service.Failures
	// These have a token for each bucket that is starting, making its consumer,
	// uploading or trimming its log, and for each query that is being answered.
	starting, opening, heavy, trimming, queries chan struct{}

	budget   budget
	sweepNow wait.Signal

	// These belong to the goroutine of serve. Readable has the names under which the
	// snapshot store is known, and probed when each other name was last tried.
	mirror   *catalog.Mirror
	readable map[string]bool
	probed   map[string]time.Time

	mu      sync.Mutex
	buckets map[catalog.Bucket]*bucket
	// doomed are dropped buckets that have let go of their files.
	doomed []catalog.Head
}

func (h *Host) serve(ctx context.Context, clusterState *state.State) error {
	tableCatalog, err := catalog.OpenCatalog(ctx, clusterState.JS)
	if err != nil {
		return err
	}
	// The executor says so when it has to wait for its name.
	held, err := lease.Acquire(ctx, clusterState.Cluster, state.HostLease(h.cfg.Name), h.cfg.Lease, func(lease.Holder) {})
	if err != nil {
		return err
	}
	defer held.Release()
	s := &session{
		Host: h, clusterState: clusterState, tableCatalog: tableCatalog, snapshots: h.cfg.Snapshots, lease: held, cache: pebble.NewCache(h.cfg.Memory / 4),
		failures: service.Failures{Log: h.svc.Log}, heavy: make(chan struct{}, busyBuckets), queries: make(chan struct{}, 1024),
		starting: make(chan struct{}, startingBuckets), opening: make(chan struct{}, startingBuckets), trimming: make(chan struct{}, busyBuckets),
		budget: budget{limit: h.cfg.Memory / 2}, sweepNow: wait.NewSignal(),
		mirror: catalog.NewMirror(tableCatalog), buckets: map[catalog.Bucket]*bucket{},
	}
	defer s.cache.Unref()
	if s.snapshots == nil {
		s.snapshots = blob.NATS(clusterState.JS, streams.Snapshots)
	}
	s.readable, s.probed = map[string]bool{s.snapshots.String(): true}, map[string]time.Time{}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(held.Context())
	defer cancel()
	if err := s.serveRows(ctx, &running); err != nil {
		return err
	}
	running.Go(func() { s.sweepPeriodically(ctx) })
	h.session.Store(s)
	defer h.session.Store(nil)

	look, tidy := time.NewTicker(lookEvery), time.NewTimer(min(h.cfg.SweepEvery, time.Minute))
	defer look.Stop()
	defer tidy.Stop()
	for {
		err := s.mirror.Refresh(ctx)
		s.failures.Note(ctx, "cannot read the catalog; trying again", err)
		s.reconcile(ctx, &running)
		s.failures.Note(ctx, "cannot name its snapshot store in the catalog; trying again", s.advertise(ctx))
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tidy.C:
			s.failures.Note(ctx, "cannot remove the files of buckets that have moved", s.tidyDirectory())
			tidy.Reset(h.cfg.SweepEvery)
		case <-look.C:
		}
	}
}

// reconcile starts the buckets that the catalog gives this host, and retires the others.
func (s *session) reconcile(ctx context.Context, running *sync.WaitGroup) {
	mine := func(head catalog.Head) bool {
		return head.Leader == s.cfg.Name && head.Lease == s.lease.Epoch() && !head.Gone
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doomed = nil
	for id, b := range s.buckets {
		head := s.mirror.Heads[id]
		if !mine(head) || head.Assigned != b.assigned || s.mirror.Tables[id.Table].State == messages.TableDropping {
			b.retire(errDeposed)
		}
		if b.retired.Load() {
			delete(s.buckets, id)
		}
	}
	for id, head := range s.mirror.Heads {
		table, known := s.mirror.Tables[id.Table]
		wide := s.mirror.BucketCount(table) > maxPurged
		switch {
		case !known || !mine(head):
		case s.buckets[id] != nil:
			s.buckets[id].wide.Store(wide)
		case table.State != messages.TableDropping:
			b := s.newBucket(ctx, table, head)
			s.buckets[id] = b
			b.wide.Store(wide)
			running.Go(b.run)
		default:
			s.doomed = append(s.doomed, head)
			s.sweepNow.Set()
		}
	}
}

// terms lists the buckets that are serving. They may end at any time.
func (s *session) terms() (all []*term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.buckets {
		b.mu.Lock()
		if b.term != nil {
			all = append(all, b.term)
		}
		b.mu.Unlock()
	}
	return all
}

// inTurn runs work when few enough other buckets are doing the same.
func (s *session) inTurn(ctx context.Context, work func() error) error {
	return withToken(ctx, s.heavy, work)
}

func withToken(ctx context.Context, tokens chan struct{}, work func() error) error {
	select {
	case tokens <- struct{}{}:
		defer func() { <-tokens }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}
