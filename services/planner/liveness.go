package planner

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
)

const (
	// pingInterval is the time between two pings of a table host.
	pingInterval = service.PollInterval / 4
	pingTimeout  = 2 * service.PollInterval
	// maxMisses is how many pings must find no subscriber before a table host counts as gone.
	// They span a second, in which a live process can connect to another NATS node.
	maxMisses = 5
	// returnGrace is how long only its lease decides about a table host that was gone and came
	// back, so that one whose connection keeps breaking does not lose its buckets each time.
	returnGrace = 10 * time.Minute
)

// hostLiveness is what the pings have shown of a table host under one lease.
//
// A table host is gone if NATS says that nobody subscribes to its pings, as happens once the
// operating system has closed a dead process's connection. A slow or frozen process is still
// subscribed, so it keeps its buckets for as long as its lease. A wrong verdict costs only a move,
// because epochs fence a former leader.
type hostLiveness struct {
	// answered is set by the first answer. A table host of an earlier release never subscribes, so
	// misses count only from then on.
	answered bool
	// misses counts the pings since the last answer that found no subscriber.
	misses int
	// graceEnds is the time before which misses do not count.
	graceEnds time.Time
	// pinging is set while a ping is in flight.
	pinging bool
}

func (h *hostLiveness) gone() bool { return h.misses >= maxMisses }

// record notes that a ping has ended with err.
func (h *hostLiveness) record(err error, now time.Time) {
	h.pinging = false
	switch {
	case err == nil:
		if h.gone() {
			h.graceEnds = now.Add(returnGrace)
		}
		h.answered = true
		h.misses = 0
	case errors.Is(err, nats.ErrNoResponders) && h.answered && !now.Before(h.graceEnds):
		h.misses++
	}
}

// hostLease names a table host and the epoch of its lease.
type hostLease struct {
	name  string
	epoch uint64
}

// liveness holds a hostLiveness for each table host that has a lease. It is safe for concurrent
// use.
type liveness struct {
	mu    sync.Mutex
	hosts map[hostLease]*hostLiveness
}

// watch makes hosts, which gives their lease epochs, the table hosts that are pinged. It returns
// those of them that are not gone.
func (l *liveness) watch(hosts map[string]uint64) map[string]uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	watched := make(map[hostLease]*hostLiveness, len(hosts))
	up := make(map[string]uint64, len(hosts))
	for name, epoch := range hosts {
		lease := hostLease{name, epoch}
		watched[lease] = cmp.Or(l.hosts[lease], &hostLiveness{})
		if !watched[lease].gone() {
			up[name] = epoch
		}
	}
	l.hosts = watched
	return up
}

// beginPings returns the table hosts that have no ping in flight. The caller pings each, and
// records the outcome. One ping at a time keeps a stall of NATS from ending in a burst of misses.
func (l *liveness) beginPings() (due []hostLease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for lease, host := range l.hosts {
		if !host.pinging {
			host.pinging = true
			due = append(due, lease)
		}
	}
	return due
}

// record notes how a ping ended, and reports whether the table host has just become gone.
func (l *liveness) record(lease hostLease, err error, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	host := l.hosts[lease]
	if host == nil {
		return false
	}
	wasGone := host.gone()
	host.record(err, now)
	return host.gone() && !wasGone
}

// awaitAnswers stops counting each table host's misses until it has answered again.
func (l *liveness) awaitAnswers() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, host := range l.hosts {
		host.answered = false
	}
}

// pingPeriodically pings the table hosts, and has the buckets of one that is gone placed anew,
// until ctx ends.
func (l *leader) pingPeriodically(ctx context.Context) {
	nc := l.clusterState.Conn()
	reconnects := nc.Stats().Reconnects
	var pings sync.WaitGroup
	defer pings.Wait()
	for wait.Sleep(ctx, pingInterval) == nil {
		// After a restart of NATS, the table hosts may take longer than the planner to connect.
		if now := nc.Stats().Reconnects; now != reconnects {
			reconnects = now
			l.liveness.awaitAnswers()
		}
		for _, lease := range l.liveness.beginPings() {
			pings.Go(func() { l.ping(ctx, lease) })
		}
	}
}

// ping pings one table host, which answers in internal/tablehost/session.go, and records the outcome.
func (l *leader) ping(ctx context.Context, lease hostLease) {
	pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	_, err := l.clusterState.Conn().RequestWithContext(pingCtx, catalog.PingSubject(lease.epoch), nil)
	if l.liveness.record(lease, err, time.Now()) {
		l.Log.WarnContext(ctx, "an executor has left NATS; moving its hosted buckets if another can take them", "executor", lease.name)
		l.tableCatalog.changed.Set()
	}
}
