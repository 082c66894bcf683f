package node

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/pkg/messages"
)

const (
	// readyCacheTTL is how long an answer is reused, since anyone may ask.
	readyCacheTTL = time.Second
	readyTimeout  = 2 * time.Second
)

// readiness asks NATS whether the services of this process have their leases.
type readiness struct {
	// diskFailure may be nil. A lease stays readable on a full disk, so it shows nothing of that.
	diskFailure func() error

	mu       sync.Mutex
	expected int
	services []watchedService
	answer   string
	answered time.Time
}

// watchedService is a service of this process whose lease is checked.
type watchedService struct {
	role messages.Role
	nc   *nats.Conn
	// name is the executor's name, and is empty for the other roles.
	name  string
	since time.Time
}

// add makes the readiness depend on one more service.
func (r *readiness) add(role messages.Role, nc *nats.Conn, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.services = append(r.services, watchedService{role, nc, name, time.Now()})
	r.answered = time.Time{}
}

// whyNot returns why the services are not ready, or the empty string if they are. Anyone may
// ask without a password, so the answer names no store or address.
func (r *readiness) whyNot(ctx context.Context) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return "stopping"
	case r.diskFailure != nil && r.diskFailure() != nil:
		return "the disk of the data directory is full or takes no writes"
	case len(r.services) < r.expected:
		return "starting"
	case time.Since(r.answered) < readyCacheTTL:
		return r.answer
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	r.answer = ""
	for _, m := range r.services {
		if !m.nc.IsConnected() {
			r.answer = fmt.Sprintf("the %s is not connected to NATS", m.role)
		} else if held, err := m.hasLease(ctx); err != nil {
			r.answer = fmt.Sprintf("the %s cannot read its lease from JetStream", m.role)
		} else if !held {
			r.answer = fmt.Sprintf("the %s has no lease", m.role)
		}
		if r.answer != "" {
			break
		}
	}
	r.answered = time.Now()
	return r.answer
}

// hasLease reports whether the service has its lease. That is also true of a service that
// stands by: such a planner has the lease that lists it as up, and such an executor waits for
// the holder of its name.
func (m watchedService) hasLease(ctx context.Context) (bool, error) {
	js, err := jetstream.New(m.nc)
	if err != nil {
		return false, err
	}
	clusterState, err := state.Open(ctx, js)
	if err != nil {
		return false, err
	}
	if m.role == messages.Executor {
		holders, err := clusterState.Holders(ctx, []string{m.name})
		return len(holders) > 0, err
	}
	up, err := clusterState.Services(ctx)
	host, _ := os.Hostname() // A service that cannot read it has none in its lease either.
	return slices.ContainsFunc(up, func(s messages.ServiceStatus) bool {
		// A lease from before the start is another process's.
		return s.Role == m.role && s.Host == host && !s.Started.Before(m.since)
	}), err
}
