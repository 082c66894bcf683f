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

// registration is a store that the owner has added.
type registration struct {
	bucket  Bucket
	store   store.Store
	replica Replica

	// The rest is guarded by the registry's lock.
	refs map[*storeRef]bool
	// released is created when Remove is called, and is closed when no reference remains.
	released chan struct{}
}

// storeRef is one use of a store, by a job, an estimate or a replica check. Remove waits for it.
type storeRef struct {
	*registration
	// ctx ends when the store is being removed.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// registry holds the executor's stores, and tracks which of them are in use.
type registry struct {
	// changed is set when the cluster's copy of the list is out of date.
	changed wait.Signal
	inUse   sync.WaitGroup

	mu            sync.Mutex
	registrations map[Bucket]*registration
	groups        map[string][]*registration
	closed        bool
	// waiters are closed once the cluster has the next list of stores. upToDate is set while the
	// cluster's list is current.
	waiters  []chan struct{}
	upToDate bool
	version  uint64
}

func newRegistry() *registry {
	return &registry{
		changed:       wait.NewSignal(),
		registrations: map[Bucket]*registration{},
		groups:        map[string][]*registration{},
	}
}

// add registers a store, unless its bucket is taken or the executor is full.
func (r *registry) add(reg *registration) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.registrations[reg.bucket] != nil {
		return store.Errorf(store.CodeInvalid, "bucket %s has been added already; remove it first", reg.bucket)
	}
	if len(r.registrations) == messages.MaxBuckets {
		return store.Errorf(store.CodeInvalid, "an executor holds at most %d stores; start another", messages.MaxBuckets)
	}
	r.registrations[reg.bucket] = reg
	if group := reg.replica.Group; group != "" {
		r.groups[group] = append(r.groups[group], reg)
	}
	r.markChanged()
	return nil
}

// markChanged notes that the cluster's list of stores is out of date. The caller holds r.mu.
func (r *registry) markChanged() {
	r.version++
	r.upToDate = false
	r.changed.Set()
}

// remove cancels every use of a store, and waits until they have ended or ctx does.
func (r *registry) remove(ctx context.Context, bucket Bucket) error {
	r.mu.Lock()
	reg := r.registrations[bucket]
	if reg == nil {
		r.mu.Unlock()
		return nil
	}
	if reg.released == nil {
		reg.released = make(chan struct{})
		for ref := range reg.refs {
			ref.cancel(errRemoved)
		}
		r.markChanged()
		r.dropIfUnused(reg)
	}
	r.mu.Unlock()
	// A store that is not in use is removed successfully even if ctx has already ended.
	select {
	case <-reg.released:
		return nil
	default:
	}
	select {
	case <-reg.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// dropIfUnused completes the removal of a store once it has no references. The caller holds r.mu.
func (r *registry) dropIfUnused(reg *registration) {
	if reg.released == nil || len(reg.refs) > 0 {
		return
	}
	delete(r.registrations, reg.bucket)
	group := reg.replica.Group
	r.groups[group] = slices.DeleteFunc(r.groups[group], func(m *registration) bool { return m == reg })
	if len(r.groups[group]) == 0 {
		delete(r.groups, group)
	}
	close(reg.released)
}

// acquire returns a reference to a store, which the caller must release. It returns nil if the
// store is unknown or being removed, or if the registry is closed.
func (r *registry) acquire(ctx context.Context, bucket Bucket) *storeRef {
	r.mu.Lock()
	defer r.mu.Unlock()
	reg := r.registrations[bucket]
	if reg == nil || reg.released != nil || r.closed {
		return nil
	}
	ref := &storeRef{registration: reg}
	ref.ctx, ref.cancel = context.WithCancelCause(ctx)
	if reg.refs == nil {
		reg.refs = map[*storeRef]bool{}
	}
	reg.refs[ref] = true
	r.inUse.Add(1)
	return ref
}

// release ends a use of a store.
func (r *registry) release(ref *storeRef) {
	ref.cancel(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(ref.refs, ref)
	if len(ref.refs) == 0 {
		ref.refs = nil
	}
	r.dropIfUnused(ref.registration)
	r.inUse.Done()
}

// closeAndWait refuses new references, and waits until all others are released.
func (r *registry) closeAndWait() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.inUse.Wait()
}

func (r *registry) has(bucket Bucket) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.registrations[bucket] != nil
}

// members returns the executor's buckets that belong to a replica group.
func (r *registry) members(group string) []Bucket {
	r.mu.Lock()
	defer r.mu.Unlock()
	var buckets []Bucket
	for _, reg := range r.groups[group] {
		buckets = append(buckets, reg.bucket)
	}
	return buckets
}

// list returns the stores in the order of a plan, and a function to call once the cluster has that
// list.
func (r *registry) list(executor string) (stores []plan.Entry, stored func()) {
	r.mu.Lock()
	stores = make([]plan.Entry, 0, len(r.registrations))
	for _, reg := range r.registrations {
		if reg.released == nil {
			stores = append(stores, plan.Entry{Executor: executor, Bucket: reg.bucket, Group: reg.replica.Group})
		}
	}
	version := r.version
	waiterCount := len(r.waiters)
	r.mu.Unlock()

	slices.SortFunc(stores, func(a, b plan.Entry) int { return a.Bucket.Compare(b.Bucket) })
	return stores, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.upToDate = version == r.version
		if r.upToDate {
			waiterCount = len(r.waiters)
		}
		for _, waiter := range r.waiters[:waiterCount] {
			close(waiter)
		}
		r.waiters = r.waiters[waiterCount:]
	}
}

// published returns a channel that is closed once the cluster has the present list of stores, or a
// newer one.
func (r *registry) published() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiter := make(chan struct{})
	if r.upToDate {
		close(waiter)
	} else {
		r.waiters = append(r.waiters, waiter)
	}
	return waiter
}
