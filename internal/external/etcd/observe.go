package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxName limits a member's name and version, in bytes.
	maxName = 64
	// maxAdvertised is the most advertised URLs of one member that are tried.
	maxAdvertised = 4
)

// observe asks all members for their state. It lists them anew, because members can join and
// leave during a job.
//
// The voting members are asked together, and last. A learner may be silent for many seconds
// without failing the check of health, and what they had said would be too old by then.
func (s *session) observe(ctx context.Context) (view, error) {
	list, err := s.listMembers(ctx)
	if err != nil {
		return view{}, cmp.Or(ctx.Err(), fmt.Errorf("list the members: %w", explain(err)))
	}
	listed := list.GetMembers()
	if len(listed) == 0 || len(listed) > MaxMembers {
		return view{}, store.Errorf(store.CodeUnsupported, "the cluster lists %d members, and tamp handles from 1 to %d", len(listed), MaxMembers)
	}
	v := view{members: make([]member, len(listed))}
	for _, learners := range []bool{true, false} {
		var probes sync.WaitGroup
		for i, entry := range listed {
			if entry.GetIsLearner() == learners {
				probes.Go(func() { v.members[i] = s.probe(ctx, entry) })
			}
		}
		probes.Wait()
	}
	slices.SortFunc(v.members, func(a, b member) int { return cmp.Compare(a.id, b.id) })
	for _, m := range v.voters() {
		for _, a := range m.alarms {
			if !slices.Contains(v.alarms, a) {
				v.alarms = append(v.alarms, a)
			}
		}
	}
	return v, ctx.Err()
}

// probe reads one member's status, and tests whether it serves reads.
func (s *session) probe(ctx context.Context, entry *pb.Member) member {
	m := member{id: entry.GetID(), learner: entry.GetIsLearner()}
	m.name = cmp.Or(text.Clip(entry.GetName(), maxName), formatID(m.id))
	m.unreachable = s.locate(ctx, &m, entry.GetClientURLs())
	if m.unreachable != nil || m.learner {
		return m
	}
	// A linearizable read passes only on a member that has a leader, has applied all that was
	// committed, and is not being defragmented. Unlike `etcdctl endpoint health`, it ignores
	// the alarms. etcd checks the permission only after that wait.
	ctx, cancel := context.WithTimeout(ctx, s.config.CommandTimeout)
	defer cancel()
	began := time.Now()
	_, err := pb.NewKVClient(m.conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
	m.latency += time.Since(began)
	if !isDenied(err) {
		m.readError = explain(err)
	}
	return m
}

// locate finds a URL at which the member answers, and fills in its status. Once a URL has
// worked, no other is tried.
func (s *session) locate(ctx context.Context, m *member, advertised []string) error {
	s.mu.Lock()
	known := s.urls[m.id]
	s.mu.Unlock()
	if known != "" {
		return s.readStatus(ctx, m, known)
	}
	usable, cause := usableURLs(advertised, s.config.Endpoints)
	// The advertised URLs come first, because a given one may be a load balancer's.
	for i, candidate := range slices.Concat(usable, s.config.Endpoints) {
		if i >= len(usable) && slices.Contains(usable, candidate) {
			continue
		}
		err := s.readStatus(ctx, m, candidate)
		if err == nil {
			s.mu.Lock()
			s.urls[m.id] = candidate
			s.mu.Unlock()
			return nil
		}
		if errors.Is(err, store.CodePermission) {
			return err
		}
		// A given URL that is silent may be this member's, in the middle of a defragmentation.
		if i < len(usable) && cause == nil || errors.Is(err, errNoAnswer) {
			cause = err
		}
	}
	return cause
}

// readStatus fills in the status of m from a URL. It fails if another member answers there,
// which would otherwise be defragmented in m's place.
func (s *session) readStatus(ctx context.Context, m *member, url string) error {
	conn, err := s.dial(url)
	if err != nil {
		return fmt.Errorf("%s: %w", url, explain(err))
	}
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	began := time.Now()
	status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	header := status.GetHeader()
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", url, explain(err))
	case header.GetClusterId() != s.clusterID:
		return store.Errorf(store.CodeUnavailable, "%s belongs to another cluster", url)
	case header.GetMemberId() != m.id:
		return store.Errorf(store.CodeUnavailable, "%s leads to another member", url)
	}
	m.url = url
	m.conn = conn
	m.version = text.Clip(status.GetVersion(), maxName)
	m.leader = status.GetLeader()
	m.revision = header.GetRevision()
	m.size = status.GetDbSize()
	m.inUse = cmp.Or(status.GetDbSizeInUse(), m.size) // etcd before 3.4 does not report it.
	m.quota = cmp.Or(status.GetDbSizeQuota(), s.config.Quota)
	m.alarms = alarmsOf(status)
	m.latency = time.Since(began)
	return nil
}

// usableURLs returns the advertised URLs of a member that may be tried, or the reason why
// there is none. A login for https never goes to an http URL, and a login for another host
// never goes to whatever listens on this one.
func usableURLs(advertised, given []string) ([]string, error) {
	var usable []string
	reason := "it has not started yet"
	for _, raw := range advertised {
		candidate, err := parseEndpoint(raw, "http")
		switch {
		case err != nil:
			reason = "it advertises no http or https URL"
		case isHTTPS(given[0]) && !isHTTPS(candidate):
			reason = "it advertises " + candidate + ", which has no TLS"
		case isThisHost(candidate) && !slices.ContainsFunc(given, isThisHost):
			reason = "it advertises " + candidate + ", which works only on its own host"
		default:
			usable = append(usable, candidate)
		}
	}
	if len(usable) == 0 {
		return nil, store.Errorf(store.CodeUnavailable, "%s", reason)
	}
	return usable[:min(len(usable), maxAdvertised)], nil
}

// isThisHost reports whether a URL names the host on which it is used.
func isThisHost(endpoint string) bool {
	parsed, err := url.Parse(endpoint)
	if err != nil {
		return false
	}
	address, err := netip.ParseAddr(parsed.Hostname())
	return parsed.Hostname() == "localhost" || err == nil && (address.IsLoopback() || address.IsUnspecified())
}
