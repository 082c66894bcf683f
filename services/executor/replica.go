package executor

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/direct"
	"github.com/tamp/tamp/internal/record"
	"github.com/tamp/tamp/pkg/messages"
)

// healthTimeout bounds the health checks of one executor's members.
const healthTimeout = 3 * time.Second

// Option says more of a store that is being added.
type Option func(*holding) error

// Replica describes a store that is one copy of replicated data. The members of
// a group are compacted one at a time, the leader last, and none starts while
// another is down, busy or unhealthy.
type Replica struct {
	// Group is the same for all copies, and unique in the cluster.
	Group string
	// Health, if set, says why this copy could not stand in for another, or
	// gives nil. It is asked just before another member starts, and must return
	// when ctx ends, which is after 3 seconds. Checks may run at the same time.
	Health func(ctx context.Context) error
	// Leads, if set, says whether this copy is the group's leader now.
	Leads func() bool
}

// AsReplica makes a store a member of a replica group.
func AsReplica(replica Replica) Option {
	return func(h *holding) error {
		h.replica = replica
		return messages.ValidateGroup(replica.Group)
	}
}

// checkGroup gives a deferral unless the rest of the group can spare this
// member. It runs under the grant, when no other member can be starting.
func (c *claim) checkGroup(lent *loan) error {
	group := c.work.Group
	if group == "" {
		return nil
	}
	if leads := lent.replica.Leads; !c.work.Last && leads != nil && leads() {
		return deferral(fmt.Sprintf("it leads replica group %s, and so goes last", group))
	}
	for _, peer := range c.work.Peers {
		var obstacle string
		if peer == c.name {
			obstacle = c.obstacle(lent.ctx, group, lent.bucket)
		} else {
			obstacle = c.probe(lent.ctx, peer, group)
		}
		if obstacle != "" {
			return deferral(fmt.Sprintf("the member of replica group %s on %s %s", group, peer, obstacle))
		}
	}
	return nil
}

func (c *claim) probe(ctx context.Context, peer, group string) string {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout+time.Second)
	defer cancel()
	msg, err := messages.Encode(ctx, direct.ProbeSubject(peer), direct.Probe{Group: group})
	if err == nil {
		msg, err = c.book.Conn().RequestMsgWithContext(ctx, msg)
	}
	if err != nil {
		return "is down"
	}
	reply, err := messages.Decode[direct.ProbeReply](msg.Data)
	if err != nil {
		return "gave an unreadable answer: " + err.Error()
	}
	return reply.Obstacle
}

func (s *session) answerProbe(msg *nats.Msg) {
	probe, err := messages.Decode[direct.Probe](msg.Data)
	if err != nil {
		return
	}
	ctx := messages.ExtractTrace(s.lease.Context(), msg.Header)
	var reply direct.ProbeReply
	switch busy := s.busyGroup.Load(); {
	case busy != nil && *busy == probe.Group:
		reply.Obstacle = "is still being compacted"
	case !s.lease.Held() || s.draining.Err() != nil || len(s.stores.members(probe.Group)) == 0:
		reply.Obstacle = "is down"
	default:
		reply.Obstacle = s.obstacle(ctx, probe.Group, Bucket{})
	}
	if answer, err := messages.Encode(ctx, msg.Reply, reply); err == nil {
		_ = msg.RespondMsg(answer) // silence counts as an obstacle
	}
}

// obstacle checks this executor's members of a group, but for one.
func (s *session) obstacle(ctx context.Context, group string, except Bucket) string {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	for _, bucket := range s.stores.members(group) {
		if bucket == except {
			continue
		}
		lent := s.stores.borrow(ctx, bucket)
		if lent == nil {
			return "is down"
		}
		if err := s.checkHealth(lent); err != nil {
			return record.Reason("is unhealthy: " + err.Error())
		}
	}
	return ""
}

func (s *session) checkHealth(lent *loan) (err error) {
	defer s.stores.giveBack(lent)
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("its health check panicked: %v", p)
		}
	}()
	if lent.replica.Health == nil {
		return nil
	}
	return lent.replica.Health(lent.ctx)
}
