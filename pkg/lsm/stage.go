package lsm

import (
	"context"

	"github.com/tamp/tamp/pkg/lsm/internal/trim"
	"github.com/tamp/tamp/pkg/store"
)

// Stage writes smaller replacements for the store's tables into the folder tamp-staged inside it,
// for Apply to swap in. The owner may be running: Stage takes no lock of the store's, and changes
// none of its files. It keeps what is still valid of an earlier call's work, also of one that
// failed or was cancelled. It serves every format, also those whose Apply needs package lsmv1.
func (s *ClosedStore) Stage(ctx context.Context, req store.StageRequest) (store.Staging, error) {
	return s.offline.Stage(ctx, req, trim.Stage)
}

// Staged describes what Apply would do now, and changes nothing. It returns nil if nothing is
// staged. It serves every format.
func (s *ClosedStore) Staged() (*store.Staging, error) { return s.offline.Staged() }

// Discard removes the staged work, and returns the disk space that it took. It serves every format.
func (s *ClosedStore) Discard() (int64, error) { return s.offline.Discard() }

// Apply takes the lock, and swaps in the staged work that is still valid. Work that has gone stale
// is no error. The time that it takes depends on the number of tables and not on their size,
// unless verify asks it to compare a digest of all content. The space comes back when the owner
// next starts and deletes the replaced tables.
func (s *ClosedStore) Apply(ctx context.Context, verify bool) (store.Staging, error) {
	return s.offline.Apply(ctx, verify)
}

// RemoveReplaced deletes the files that the given Apply has made obsolete, without waiting for the
// owner to. The owner may be running. It serves every format.
func (s *ClosedStore) RemoveReplaced(applied store.Staging) error {
	return s.offline.RemoveReplaced(applied)
}
