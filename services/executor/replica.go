package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// healthTimeout bounds the health checks of one executor's members.
const healthTimeout = 3 * time.Second

// Option configures a store that is being added with Executor.Add.
type Option func(*registration) error

// Replica describes a store that is one copy of replicated data. The members of
// a group are compacted one at a time, the leader last, and none starts while
// another is down, busy or unhealthy.
type Replica struct {
	// Group is the same for all copies, and unique in the cluster.
	Group string
	// Health, if set, returns an error if this copy could not stand in for another. It is called
	// just before another member starts, and must return when ctx ends, which is after 3 seconds.
	// Checks may run at the same time.
	Health func(ctx context.Context) error
	// Leads, if set, says whether this copy is the group's leader now. It is asked
	// just before any member starts, and may run at the same time as other checks.
	// A job that finds no leader in the group has a warning in its notes.
	Leads func() bool
}

// AsReplica makes a store a member of a replica group.
func AsReplica(replica Replica) Option {
	return func(reg *registration) error {
		reg.replica = replica
		return messages.ValidateGroup(replica.Group)
	}
}

// RecallMembers has Run call recall once, with the members of replica groups that were
// last registered under this executor's name. That happens before the executor registers
// its stores or answers for a group, so a member that recall adds never leaves its group.
// It is for an owner that finds its stores by looking, and so cannot see one that is
// missing. Call it before Run.
func (e *Executor) RecallMembers(recall func(members []Bucket)) { e.recall = recall }

// recallMembers calls the function given to RecallMembers, unless an earlier session has.
func (s *session) recallMembers(ctx context.Context) error {
	if s.recall == nil {
		return nil
	}
	members, err := s.clusterState.GroupMembers(ctx, s.name)
	if errors.Is(err, store.CodeDamaged) { // Only storing a new list repairs that.
		s.svc.Log.WarnContext(ctx, "the earlier list of stores is unreadable, so a member that is missing now may leave its replica group", "error", err)
	} else if err != nil {
		return err
	}
	s.recall(members)
	s.recall = nil
	return nil
}

// checkPresent returns an error if the store has a Missing method which says that it is not there.
func checkPresent(target store.Store) error {
	if member, ok := target.(interface{ Missing() error }); ok {
		return member.Missing()
	}
	return nil
}

// checkGroup returns a deferral unless the rest of the replica group can spare this member. It runs
// under the grant, when no other member can be starting.
//
// It returns a warning if this member can tell whether it leads, and no member does lead.
func (c *claim) checkGroup(ref *storeRef) (warning string, err error) {
	group := c.work.Group
	if group == "" {
		return "", nil
	}
	// This comes first, or two missing members would wait for each other and neither fail.
	if err := checkPresent(ref.store); err != nil {
		return "", err
	}
	leaderless := false
	if leads := ref.replica.Leads; leads != nil {
		leaderless = !leads()
		if !leaderless && !c.work.Last {
			return "", deferral(fmt.Sprintf("it leads replica group %s, and so goes last", group))
		}
	}
	for _, peer := range c.work.Peers {
		probe := execmsg.Probe{Group: group, AskLeader: leaderless}
		var reply execmsg.ProbeReply
		if peer == c.name {
			reply = c.checkMembers(ref.ctx, probe, ref.bucket)
		} else {
			reply = c.probe(ref.ctx, peer, probe)
		}
		if reply.Obstacle != "" {
			return "", deferral(fmt.Sprintf("the member of replica group %s on %s %s", group, peer, reply.Obstacle))
		}
		leaderless = leaderless && reply.NoLeader
	}
	if leaderless {
		return fmt.Sprintf("warning: the leads check passed on no member of replica group %s, so its leader may not have gone last; "+
			"try that check on the leader", group), nil
	}
	return "", nil
}

// probe asks another executor about its members of a replica group. That executor handles the
// request in answerProbe, in services/executor/replica.go. One that does not answer counts as down.
func (c *claim) probe(ctx context.Context, peer string, probe execmsg.Probe) execmsg.ProbeReply {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout+time.Second)
	defer cancel()
	msg, err := messages.Encode(ctx, execmsg.ProbeSubject(peer), probe)
	if err == nil {
		msg, err = c.clusterState.Conn().RequestMsgWithContext(ctx, msg)
	}
	if err != nil {
		return execmsg.ProbeReply{Obstacle: "is down"}
	}
	reply, err := messages.Decode[execmsg.ProbeReply](msg.Data)
	if err != nil {
		return execmsg.ProbeReply{Obstacle: "gave an unreadable answer: " + err.Error()}
	}
	return reply
}

// answerProbe tells another executor whether this one's members of a replica group are healthy and
// idle.
func (s *session) answerProbe(msg *nats.Msg) {
	probe, err := messages.Decode[execmsg.Probe](msg.Data)
	if err != nil {
		return
	}
	ctx := messages.ExtractTrace(s.lease.Context(), msg.Header)
	var reply execmsg.ProbeReply
	switch busy := s.busyGroup.Load(); {
	case busy != nil && *busy == probe.Group:
		reply.Obstacle = "is still being compacted"
	case !s.lease.Held() || s.drainCtx.Err() != nil || len(s.stores.members(probe.Group)) == 0:
		reply.Obstacle = "is down"
	default:
		reply = s.checkMembers(ctx, probe, Bucket{})
	}
	if answer, err := messages.Encode(ctx, msg.Reply, reply); err == nil {
		_ = msg.RespondMsg(answer) // silence counts as an obstacle
	}
}

// checkMembers answers a probe for this executor's members of the group, leaving out except.
func (s *session) checkMembers(ctx context.Context, probe execmsg.Probe, except Bucket) execmsg.ProbeReply {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	members := slices.DeleteFunc(s.stores.members(probe.Group), func(bucket Bucket) bool { return bucket == except })
	// The leader checks run in parallel with the health checks, so that they take none of their
	// time.
	led := make(chan bool, 1)
	if probe.AskLeader {
		go func() { led <- slices.ContainsFunc(members, func(bucket Bucket) bool { return s.leads(ctx, bucket) }) }()
	}
	reply := execmsg.ProbeReply{Obstacle: s.obstacle(ctx, members)}
	if probe.AskLeader && reply.Obstacle == "" {
		select {
		case found := <-led:
			reply.NoLeader = !found
		case <-ctx.Done():
			reply.NoLeader = len(led) == 0 || !<-led
		}
	}
	return reply
}

// leads reports whether a member says that it leads its group. A check that panics counts as no.
func (s *session) leads(ctx context.Context, bucket Bucket) bool {
	ref := s.stores.acquire(ctx, bucket)
	if ref == nil {
		return false
	}
	defer s.stores.release(ref)
	defer func() {
		if p := recover(); p != nil {
			s.svc.Log.ErrorContext(ctx, "the leads check panicked", "bucket", bucket.String(), "panic", p)
		}
	}()
	return ctx.Err() == nil && ref.replica.Leads != nil && ref.replica.Leads()
}

// obstacle returns why one of the members could not stand in for another, or "" if all could.
func (s *session) obstacle(ctx context.Context, members []Bucket) string {
	for _, bucket := range members {
		ref := s.stores.acquire(ctx, bucket)
		if ref == nil {
			return "is down"
		}
		if obstacle := s.checkHealth(ref); obstacle != "" {
			return record.Reason(obstacle)
		}
	}
	return ""
}

// checkHealth returns why a member is down or unhealthy, or "" if it is well. It releases ref.
func (s *session) checkHealth(ref *storeRef) (obstacle string) {
	defer s.stores.release(ref)
	defer func() {
		if p := recover(); p != nil {
			obstacle = fmt.Sprintf("is unhealthy: its health check panicked: %v", p)
		}
	}()
	if err := checkPresent(ref.store); err != nil {
		return "is down: " + err.Error()
	}
	if ref.replica.Health == nil {
		return ""
	}
	if err := ref.replica.Health(ref.ctx); err != nil {
		return "is unhealthy: " + err.Error()
	}
	return ""
}
