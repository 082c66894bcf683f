package lsmv1

import (
	"context"

	"github.com/tamp/tamp/pkg/lsm/internal/offline"
	"github.com/tamp/tamp/pkg/store"
)

// ClosedStore is a Pebble store that no process has open. It is opened, under
// Pebble's own lock, only for the length of a call. Errors do not repeat its path.
type ClosedStore struct{ offline *offline.Store }

var _ store.Store = (*ClosedStore)(nil)

// Closed returns the store in dir. It does no I/O.
func Closed(dir string) *ClosedStore { return &ClosedStore{offline.New(driver, dir)} }

// WithOutput returns the same store, whose compacted form Compact writes into a new directory
// at path, on any disk. The store itself is only read. The output is written however little
// garbage there is, and appears whole or not at all. A path that exists is refused. Files that
// are not Pebble's are not copied, and the result's notes name them.
func (s *ClosedStore) WithOutput(path string) *ClosedStore {
	return &ClosedStore{s.offline.WithOutput(path)}
}

// Check makes every refusal that can be found quickly, and changes no byte.
func (s *ClosedStore) Check(ctx context.Context) error { return s.offline.Check(ctx) }

// Preflight is Check for a store whose owner may still be running. It makes the
// refusals of req that would stand once the owner has stopped, so that nobody stops
// it in vain. It changes no byte.
func (s *ClosedStore) Preflight(ctx context.Context, req store.Request) error {
	return s.offline.Preflight(ctx, req)
}

// Compact rewrites the store with its owner's options, and keeps its content,
// format and file ownership. It makes Check's refusals itself.
func (s *ClosedStore) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	return s.offline.Compact(ctx, req)
}

// Estimate predicts what Compact would do, and changes no byte.
func (s *ClosedStore) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	return s.offline.Estimate(ctx, req)
}

// Inspect describes the store, and changes no byte. With exact it scans all
// content. Without, a store that is in use or that Compact does not understand is
// described from its directory alone, and the notes say why.
func (s *ClosedStore) Inspect(ctx context.Context, exact bool) (store.Info, error) {
	return s.offline.Inspect(ctx, exact)
}

// Apply swaps in the work that lsm.ClosedStore.Stage has staged. It is the same as
// lsm.ClosedStore.Apply, for the formats that need Pebble v1.
func (s *ClosedStore) Apply(ctx context.Context, verify bool) (store.Staging, error) {
	return s.offline.Apply(ctx, verify)
}
