package etcd

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxLatency is the longest that a healthy member takes to answer. After a slower answer,
	// what the other members said is too old to act on.
	maxLatency = time.Second
	// maxRequest is the size of the largest write that etcd accepts by default.
	maxRequest = 1536 << 10
	// skippedLearner is the reason for which every learner is left alone.
	skippedLearner = "etcd does not defragment a learner"
)

// checkReachable returns an error for the first voting member that gave no status.
func checkReachable(v view) error {
	for _, m := range v.voters() {
		switch {
		case m.unreachable == nil:
		case errors.Is(m.unreachable, store.CodePermission), errors.Is(m.unreachable, errNoAnswer):
			return fmt.Errorf("member %s: %w", m.name, m.unreachable)
		default:
			return fmt.Errorf("member %s cannot be reached: %w; start it or, if it runs, give {etcd} a working URL for every member", m.name, m.unreachable)
		}
	}
	return nil
}

// checkHealth says why no member can be spared now, or returns nil. Learners do not count,
// because they have no vote. Neither does a NOSPACE alarm, which a job is there to end.
func checkHealth(v view) error {
	if v.raised(alarmCorrupt) {
		return store.Errorf(store.CodeDamaged, "etcd has raised its CORRUPT alarm; replace the member that `etcdctl alarm list` names, and disarm the alarm")
	}
	if err := checkReachable(v); err != nil {
		return err
	}
	voters := v.voters()
	for _, m := range voters {
		switch {
		case m.leader == 0:
			return store.Errorf(store.CodeUnavailable, "member %s has no leader", m.name)
		case m.leader != voters[0].leader:
			return store.Errorf(store.CodeUnavailable, "members %s and %s disagree about the leader", voters[0].name, m.name)
		case m.readError != nil:
			return fmt.Errorf("member %s serves no reads: %w", m.name, m.readError)
		case m.latency > maxLatency:
			return store.Errorf(store.CodeUnavailable, "member %s takes over %s to answer", m.name, maxLatency)
		}
	}
	if !slices.ContainsFunc(voters, member.leads) {
		return store.Errorf(store.CodeUnavailable, "no listed member is the leader")
	}
	return nil
}

// threshold returns the share of garbage below which a member is left alone.
//
// etcd counts freed pages only after further writes, so under NOSPACE its figure can be far
// too low. Only a minimum that the user gave applies then.
func threshold(req store.Request, v view) float64 {
	if req.Mode == store.Optimize || v.raised(alarmNoSpace) {
		return req.MinGarbage
	}
	return max(req.MinGarbage, store.WorthRewriting)
}

// skipReason says why a member is left alone, or returns nothing if it is to be defragmented.
func skipReason(m member, minimum float64) string {
	if m.learner {
		return skippedLearner
	}
	share := float64(m.garbage()) / float64(max(m.size, 1))
	if share < minimum {
		return fmt.Sprintf("%d%% garbage is below %.4g%%", int(100*share), 100*minimum)
	}
	return ""
}

// nextMember returns the member to deal with next, which is the leader only if no other is
// left. The order depends on nothing but the cluster, so two runs that start together choose
// the same member, and etcd then makes one of them wait.
func nextMember(v view, handled map[uint64]bool) (member, bool) {
	left := slices.DeleteFunc(slices.Clone(v.members), func(m member) bool { return handled[m.id] })
	if len(left) == 0 {
		return member{}, false
	}
	follower := slices.IndexFunc(left, func(m member) bool { return !m.leads() })
	return left[max(follower, 0)], true
}

// successor returns the member that takes over the leadership. It is one that the job has
// dealt with, so that the leadership moves only once. A single voting member has none.
func successor(v view, handled map[uint64]bool) (member, bool) {
	for _, m := range v.voters() {
		if handled[m.id] && !m.leads() {
			return m, true
		}
	}
	return member{}, false
}

// hasRoom reports whether a file of the given size is far enough below a known quota to take
// a write. etcd raises the alarm for a write that would reach the quota, so a file just
// below it is still full.
func hasRoom(size, quota int64) bool {
	return quota < 0 || size+min(maxRequest, quota/10) < quota
}

// whyAlarmStays says why the NOSPACE alarm of a member must stay, with the way out. It
// returns nothing if the alarm can be disarmed. skipped says that the job left the member alone.
func whyAlarmStays(v view, id uint64, skipped bool, config Config) string {
	m, listed := v.find(id)
	switch {
	case !listed:
		return "member " + formatID(id) + " is not in the cluster; run `etcdctl alarm disarm`"
	case m.unreachable != nil:
		return m.name + " cannot be reached"
	case m.quota == 0:
		return "the quota of " + m.name + " is unknown; give it with {quota}, or run `etcdctl alarm disarm`"
	case hasRoom(m.size, m.quota):
		return ""
	}
	if m.learner {
		return usage(m) + ", and " + skippedLearner + "; remove it and add it again"
	}
	return usage(m) + "; " + howToMakeRoom(skipped, config)
}

// nearlyFull reports whether a member takes over three quarters of a known quota.
func nearlyFull(m member) bool { return m.quota > 0 && m.size > m.quota/4*3 }

// usage says how much of its quota a member takes.
func usage(m member) string {
	return fmt.Sprintf("%s takes %s of its quota of %s", m.name, humanize.Bytes(uint64(m.size)), humanize.Bytes(uint64(m.quota)))
}

// howToMakeRoom says what would shrink a voting member's file further than the job did.
func howToMakeRoom(skipped bool, config Config) string {
	switch {
	case skipped:
		return "run again without {min-garbage}"
	case !config.DropRevisions:
		return "old revisions count as data, and {drop-revisions} drops them"
	case config.KeepRevisions > 0:
		return "lower {keep-revisions}, delete keys, or raise etcd's quota"
	}
	return "delete keys, or raise etcd's quota"
}
