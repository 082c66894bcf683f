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
	// readyFor is how long an answer is reused, since anyone may ask.
	readyFor     = time.Second
	readyTimeout = 2 * time.Second
)

// readiness asks NATS whether the services of this process have their leases.
type readiness struct {
	mu       sync.Mutex
	expected int
	members  []member
	answer   string
	answered time.Time
}

// member is one service of this process.
type member struct {
	role messages.Role
	nc   *nats.Conn
	// name is an executor's.
	name  string
	since time.Time
}

func (r *readiness) add(role messages.Role, nc *nats.Conn, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members, r.answered = append(r.members, member{role, nc, name, time.Now()}), time.Time{}
}

// whyNot is empty when all are ready. It needs no password, so it names no store or address.
func (r *readiness) whyNot(ctx context.Context) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return "stopping"
	case len(r.members) < r.expected:
		return "starting"
	case time.Since(r.answered) < readyFor:
		return r.answer
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	r.answer = ""
	for _, m := range r.members {
		if !m.nc.IsConnected() {
			r.answer = fmt.Sprintf("the %s is not connected to NATS", m.role)
		} else if held, err := m.leased(ctx); err != nil {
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

// leased is also true of a service that stands by: such a planner has the lease that lists it
// as up, and such an executor waits for the holder of its name.
func (m member) leased(ctx context.Context) (bool, error) {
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
	host, _ := os.Hostname() // the lease has the same
	return slices.ContainsFunc(up, func(s messages.ServiceStatus) bool {
		// A lease from before the start is another process's.
		return s.Role == m.role && s.Host == host && !s.Started.Before(m.since)
	}), err
}
