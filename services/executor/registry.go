package executor

import (
	"context"
	"slices"
	"sync"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

var errRemoved = store.Errorf(store.CodeClosed, "its owner removed the store while it was being compacted")

// holding is a store that the owner has lent.
type holding struct {
	bucket  Bucket
	store   store.Store
	replica Replica

	// The rest is guarded by the registry's lock.
	loans map[*loan]bool
	// returned exists once the store is being removed, and is closed when no
	// loan remains.
	returned chan struct{}
}

// loan is one use of a store, by a job or a health check.
type loan struct {
	*holding
	// ctx ends when the store is being removed.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// registry is the executor's stores.
type registry struct {
	// changed is set when the cluster's copy of the list is out of date.
	changed wait.Signal
	inUse   sync.WaitGroup

	mu       sync.Mutex
	holdings map[Bucket]*holding
	groups   map[string][]*holding
	closed   bool
	// unlisted are closed once the next list is stored; upToDate says that none
	// is needed.
	unlisted []chan struct{}
	upToDate bool
	version  uint64
}

func newRegistry() *registry {
	return &registry{changed: wait.NewSignal(), holdings: map[Bucket]*holding{}, groups: map[string][]*holding{}}
}

func (r *registry) add(h *holding) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holdings[h.bucket] != nil {
		return store.Errorf(store.CodeInvalid, "bucket %s has been added already; remove it first", h.bucket)
	}
	if len(r.holdings) == messages.MaxBuckets {
		return store.Errorf(store.CodeInvalid, "an executor holds at most %d stores; start another", messages.MaxBuckets)
	}
	r.holdings[h.bucket] = h
	if group := h.replica.Group; group != "" {
		r.groups[group] = append(r.groups[group], h)
	}
	r.touch()
	return nil
}

func (r *registry) touch() {
	r.version++
	r.upToDate = false
	r.changed.Set()
}

func (r *registry) remove(ctx context.Context, bucket Bucket) error {
	r.mu.Lock()
	h := r.holdings[bucket]
	if h == nil {
		r.mu.Unlock()
		return nil
	}
	if h.returned == nil {
		h.returned = make(chan struct{})
		for l := range h.loans {
			l.cancel(errRemoved)
		}
		r.touch()
		r.dropIfUnused(h)
	}
	r.mu.Unlock()
	select {
	case <-h.returned:
		return nil
	default:
	}
	select {
	case <-h.returned:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *registry) dropIfUnused(h *holding) {
	if h.returned == nil || len(h.loans) > 0 {
		return
	}
	delete(r.holdings, h.bucket)
	group := h.replica.Group
	if r.groups[group] = slices.DeleteFunc(r.groups[group], func(m *holding) bool { return m == h }); len(r.groups[group]) == 0 {
		delete(r.groups, group)
	}
	close(h.returned)
}

// borrow lends a store until giveBack, or gives nil if there is none to lend.
func (r *registry) borrow(ctx context.Context, bucket Bucket) *loan {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.holdings[bucket]
	if h == nil || h.returned != nil || r.closed {
		return nil
	}
	l := &loan{holding: h}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	if h.loans == nil {
		h.loans = map[*loan]bool{}
	}
	h.loans[l] = true
	r.inUse.Add(1)
	return l
}

func (r *registry) giveBack(l *loan) {
	l.cancel(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(l.loans, l); len(l.loans) == 0 {
		l.loans = nil
	}
	r.dropIfUnused(l.holding)
	r.inUse.Done()
}

// quiesce lends no more, and waits for what is out.
func (r *registry) quiesce() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.inUse.Wait()
}

func (r *registry) has(bucket Bucket) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holdings[bucket] != nil
}

func (r *registry) members(group string) []Bucket {
	r.mu.Lock()
	defer r.mu.Unlock()
	var buckets []Bucket
	for _, h := range r.groups[group] {
		buckets = append(buckets, h.bucket)
	}
	return buckets
}

// list gives the stores in the order of a plan, and a function to call once the
// cluster has that list.
func (r *registry) list(executor string) (stores []plan.Entry, stored func()) {
	r.mu.Lock()
	stores = make([]plan.Entry, 0, len(r.holdings))
	for _, h := range r.holdings {
		if h.returned == nil {
			stores = append(stores, plan.Entry{Executor: executor, Bucket: h.bucket, Group: h.replica.Group})
		}
	}
	version, waiters := r.version, len(r.unlisted)
	r.mu.Unlock()

	slices.SortFunc(stores, func(a, b plan.Entry) int { return a.Bucket.Compare(b.Bucket) })
	return stores, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.upToDate = version == r.version; r.upToDate {
			waiters = len(r.unlisted)
		}
		for _, waiter := range r.unlisted[:waiters] {
			close(waiter)
		}
		r.unlisted = r.unlisted[waiters:]
	}
}

// published is closed once the cluster has a list at least as new as this moment's.
func (r *registry) published() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiter := make(chan struct{})
	if r.upToDate {
		close(waiter)
	} else {
		r.unlisted = append(r.unlisted, waiter)
	}
	return waiter
}
