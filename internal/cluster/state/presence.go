package state

import (
	"context"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/pkg/messages"
)

// Holders returns the lease of each of the executors that is up.
func (s *State) Holders(ctx context.Context, executors []string) (map[string]lease.Holder, error) {
	found, err := readAll(ctx, executors, func(ctx context.Context, name string) ([]*lease.Holder, error) {
		holder, _, err := lease.Read(ctx, s.Cluster, ExecutorLease(name))
		return []*lease.Holder{holder}, err
	})
	holders := make(map[string]lease.Holder, len(found))
	for i, holder := range found {
		if holder != nil {
			holders[executors[i]] = *holder
		}
	}
	return holders, err
}

// Hosts returns the lease epoch of each executor that hosts tables now.
func (s *State) Hosts(ctx context.Context) (map[string]uint64, error) {
	hosts := map[string]uint64{}
	_, err := s.Cluster.Since(ctx, HostLeases, 0, func(key string, entry kv.Entry) error {
		holder, err := lease.Decode(key, entry)
		if name := text.FromToken(key[strings.LastIndexByte(key, '.')+1:]); holder != nil {
			hosts[name] = holder.Epoch
		} else {
			delete(hosts, name)
		}
		return err
	})
	return hosts, err
}

// Services lists the planners and trackers that are up.
func (s *State) Services(ctx context.Context) ([]messages.ServiceStatus, error) {
	keys, err := s.Cluster.Keys(ctx, "service.*.*")
	if err != nil {
		return nil, err
	}
	return readAll(ctx, keys, func(ctx context.Context, key string) ([]messages.ServiceStatus, error) {
		holder, _, err := lease.Read(ctx, s.Cluster, key)
		if holder == nil {
			return nil, err
		}
		role, id, _ := strings.Cut(strings.TrimPrefix(key, "service."), ".")
		return []messages.ServiceStatus{{Role: messages.Role(role), ID: id, Host: holder.Host, Started: holder.Started}}, nil
	})
}
