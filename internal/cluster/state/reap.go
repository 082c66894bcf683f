package state

import (
	"context"
	"errors"
	"slices"

	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/store"
)

// LeaseAges holds how long each lease has gone without renewal, from one call of ReapLeases to the
// next.
type LeaseAges map[string]*lease.Age

// ReapLeases deletes the leases that have run out but that the server has kept. It takes at least
// two calls to find one. Pass nil to the first call, and its result to the next.
func (s *State) ReapLeases(ctx context.Context, before LeaseAges) (LeaseAges, error) {
	leases, errLeases := s.Cluster.Keys(ctx, "lease.>")
	services, errServices := s.Cluster.Keys(ctx, "service.>")
	if err := errors.Join(errLeases, errServices); err != nil {
		return before, err
	}
	keys := slices.Concat(leases, services)
	ages := make(LeaseAges, len(keys))
	for _, key := range keys {
		ages[key] = before[key]
		if ages[key] == nil {
			ages[key] = &lease.Age{}
		}
	}
	_, err := readAll(ctx, keys, func(ctx context.Context, key string) ([]struct{}, error) {
		holder, revision, err := lease.Read(ctx, s.Cluster, key)
		if holder != nil && ages[key].Lapsed(*holder, revision) {
			err = s.Cluster.Delete(ctx, key, revision)
		}
		// Neither a renewal nor one unreadable key may hold up the others.
		if errors.Is(err, kv.ErrConflict) || errors.Is(err, store.CodeDamaged) || errors.Is(err, store.CodeUnsupported) {
			return nil, nil
		}
		return nil, err
	})
	return ages, err
}
