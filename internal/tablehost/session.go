package tablehost

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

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
	reconcileInterval = service.PollInterval / 5
	// maxUploading is how many buckets upload at once, and maxStarting how many start.
	// Thousands at once would swamp NATS, time out together, and start again together.
	maxUploading = 8
	maxStarting  = 16
	// A small upload mostly waits for round trips, so smallPerUpload of them share one upload's slot.
	// The size is low because a compressed changelog can be twenty times as large when it is published.
	smallUpload    = 32 << 10
	smallPerUpload = 4
	// maxQueries is how many queries a table host answers at once.
	maxQueries = 1024
)

// session is one period in which the table host holds its lease. It owns what all buckets
// share. When the lease is lost, the session ends with all of its buckets.
type session struct {
	cfg    Config
	log    *slog.Logger
	tracer trace.Tracer

	clusterState *state.State
	tableCatalog catalog.Catalog
	snapshots    blob.Store
	lease        *lease.Lease
	cache        *pebble.Cache
	failures     service.Failures

	// These semaphores limit how many buckets start, create a consumer, upload or trim
	// their log at once, and how many queries are answered at once.
	startSlots, consumerSlots, uploadSlots, trimSlots, querySlots *semaphore.Weighted

	budget   budget
	sweepNow wait.Signal

	// Only the goroutine of serve uses these three. readable holds the names under which the
	// snapshot store is known, and probed holds when each other name was last tried.
	mirror   *catalog.Mirror
	readable map[string]bool
	probed   map[string]time.Time

	mu      sync.Mutex
	buckets map[catalog.Bucket]*bucket
	streams map[messages.TableID]*tableStreams
	// dropped lists the buckets of dropped tables that have closed their files.
	dropped []catalog.Head
}

// serve takes the lease and runs one session, in which it follows the catalog until the
// lease is lost or ctx ends.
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
	// When this subscription is gone, services/planner/liveness.go moves the buckets without
	// waiting for the lease to expire.
	pings, err := clusterState.Conn().Subscribe(catalog.PingSubject(held.Epoch()), func(ping *nats.Msg) {
		_ = ping.Respond(nil) // The planner asks again.
	})
	if err != nil {
		return err
	}
	defer service.Unsubscribe(pings)
	s := &session{
		cfg:           h.cfg,
		log:           h.svc.Log,
		tracer:        h.svc.Tracer,
		clusterState:  clusterState,
		tableCatalog:  tableCatalog,
		snapshots:     h.cfg.Snapshots,
		lease:         held,
		cache:         pebble.NewCache(h.cfg.Memory / 4),
		failures:      service.Failures{Log: h.svc.Log},
		startSlots:    semaphore.NewWeighted(maxStarting),
		consumerSlots: semaphore.NewWeighted(maxStarting),
		uploadSlots:   semaphore.NewWeighted(maxUploading * smallPerUpload),
		trimSlots:     semaphore.NewWeighted(maxUploading),
		querySlots:    semaphore.NewWeighted(maxQueries),
		budget:        budget{limit: h.cfg.Memory / 2},
		sweepNow:      wait.NewSignal(),
		mirror:        catalog.NewMirror(tableCatalog),
		probed:        map[string]time.Time{},
		buckets:       map[catalog.Bucket]*bucket{},
		streams:       map[messages.TableID]*tableStreams{},
	}
	defer s.cache.Unref()
	if s.snapshots == nil {
		s.snapshots = blob.NATS(clusterState.JS, streams.Snapshots)
	}
	s.readable = map[string]bool{s.snapshots.String(): true}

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

	poll := time.NewTicker(reconcileInterval)
	tidy := time.NewTimer(min(h.cfg.SweepEvery, time.Minute))
	defer poll.Stop()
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
		case <-poll.C:
		}
	}
}

// reconcile starts the buckets that the catalog assigns to this session, and retires the
// others. The assignments are written in services/planner/hosting.go.
func (s *session) reconcile(ctx context.Context, running *sync.WaitGroup) {
	mine := func(head catalog.Head) bool {
		return head.Leader == s.cfg.Name && head.Lease == s.lease.Epoch() && !head.Gone
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropped = nil
	maps.DeleteFunc(s.streams, func(table messages.TableID, _ *tableStreams) bool { return s.mirror.Tables[table].ID == "" })
	for id, b := range s.buckets {
		head := s.mirror.Heads[id]
		if !mine(head) || head.Assigned != b.assigned || s.mirror.Tables[id.Table].State == messages.TableDropping ||
			!s.mirror.Partition(id.Table, id.Partition).Exists() {
			b.retire(errDeposed)
		}
		if b.retired.Load() {
			delete(s.buckets, id)
		}
	}
	for id, head := range s.mirror.Heads {
		table, known := s.mirror.Tables[id.Table]
		wide := s.mirror.BucketCount(table) > maxPurged
		partition := s.mirror.Partition(id.Table, id.Partition)
		switch {
		case !known || !mine(head):
		case s.buckets[id] != nil:
			s.buckets[id].wide.Store(wide)
			s.buckets[id].want(table, partition)
		case table.State == messages.TableDropping:
			s.dropped = append(s.dropped, head)
			s.sweepNow.Set()
		case partition.Exists():
			b := s.newBucket(ctx, table, head)
			s.buckets[id] = b
			b.wide.Store(wide)
			b.want(table, partition)
			running.Go(b.run)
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

// withUploadSlot runs work, which uploads or publishes size bytes of files, once fewer than
// maxUploading slots are taken.
func (s *session) withUploadSlot(ctx context.Context, size int64, work func() error) error {
	units := int64(smallPerUpload)
	if size <= smallUpload {
		units = 1
	}
	return withUnits(ctx, s.uploadSlots, units, work)
}

// withSlot runs work while it holds one unit of slots. It fails if ctx ends first.
func withSlot(ctx context.Context, slots *semaphore.Weighted, work func() error) error {
	return withUnits(ctx, slots, 1, work)
}

// withUnits runs work while it holds so many units of slots. It fails if ctx ends first.
func withUnits(ctx context.Context, slots *semaphore.Weighted, units int64, work func() error) error {
	if err := slots.Acquire(ctx, units); err != nil {
		return err
	}
	defer slots.Release(units)
	return work()
}
