package client

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

const (
	// startTimeout is how long to wait where there is no sign of a planner.
	startTimeout = 2 * time.Second
	// failoverTimeout covers a NATS election and then a planner's lease.
	failoverTimeout = 45 * time.Second
	replyTimeout    = 10 * time.Second
	// pingInterval is how often a request that has no reply yet asks who leads.
	pingInterval = 250 * time.Millisecond
	pingTimeout  = time.Second
)

// call sends a request to the planner, which answers it in services/planner/endpoint.go, and
// repeats it until a planner answers. Every request of the API may be repeated.
func call[Reply, Req any](ctx context.Context, c *Client, subject string, req Req) (Reply, error) {
	var reply Reply
	msg := nats.NewMsg(subject)
	messages.InjectTrace(ctx, msg.Header)
	var err error
	if msg.Data, err = codec.ExactJSON(req); err != nil {
		return reply, store.Errorf(store.CodeInvalid, "bad request: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome)
	start := time.Now()
	plannerSeen := start
	backoff := wait.Backoff{First: time.Millisecond, Max: 250 * time.Millisecond}
	for {
		body, err := c.request(ctx, msg, outcomes)
		if err == nil {
			return reply, json.Unmarshal(body, &reply)
		}
		if ctx.Err() != nil {
			return reply, ctx.Err()
		}
		if failure := c.diskFailureBehind(ctx, err); failure != nil {
			return reply, failure
		}
		if !errors.Is(err, errNoPlanner) || time.Since(start) > startTimeout/4 && c.plannerExpected(ctx) {
			plannerSeen = time.Now()
		}
		if !errors.Is(err, store.CodeUnavailable) || c.js.Conn().IsClosed() ||
			time.Since(plannerSeen) > startTimeout || time.Since(start) > failoverTimeout {
			return reply, err
		}
		if err := backoff.Sleep(ctx); err != nil {
			return reply, err
		}
	}
}

var errNoPlanner = store.WithRemedy(store.Errorf(store.CodeUnavailable,
	"no planner answers on this NATS server; start one"),
	store.Remedy{Kind: store.RemedyStartPlanner})

// outcome is how one attempt of a call ended.
type outcome struct {
	reply *nats.Msg
	err   error
}

// request makes one attempt, and takes a late reply to an earlier one too: a planner that
// needs longer than replyTimeout, as for the largest plans, would otherwise never be heard.
func (c *Client) request(callCtx context.Context, msg *nats.Msg, outcomes chan outcome) ([]byte, error) {
	if err := provision.CheckVersion(c.js.Conn()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(callCtx, replyTimeout)
	defer cancel()
	refused := c.refusals()
	defer time.AfterFunc(pingInterval, func() {
		// The flush returns after any refusal of the request has arrived.
		_ = c.js.Conn().FlushTimeout(pingTimeout)
		if refused.of(msg.Subject) == nil {
			c.awaitNewPlanner(ctx)
		}
		cancel()
	}).Stop()
	go func() {
		reply, err := c.js.Conn().RequestMsgWithContext(callCtx, msg)
		select {
		case outcomes <- outcome{reply, err}:
		case <-callCtx.Done():
		}
	}()
	var got outcome
	select {
	case got = <-outcomes:
	case <-ctx.Done():
		got.err = ctx.Err()
	}
	reply := got.reply
	err := got.err
	switch refusal := refused.of(msg.Subject); {
	case err != nil && refusal != nil:
		return nil, refusal
	case errors.Is(err, nats.ErrNoResponders):
		return nil, errNoPlanner
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, store.Errorf(store.CodeInvalid, "the request is too large: %w", err)
	case err != nil:
		return nil, store.Errorf(store.CodeUnavailable, "no answer to %s: %w", msg.Subject, err)
	case reply.Header.Get(micro.ErrorCodeHeader) == "":
		return reply.Data, nil
	}
	var refusal messages.ErrorReply
	if err := json.Unmarshal(reply.Data, &refusal); err != nil || refusal.Error == nil {
		return nil, &messages.Error{Code: store.CodeInternal, Message: reply.Header.Get(micro.ErrorHeader)}
	}
	return nil, refusal.Error
}

// awaitNewPlanner returns when ctx ends, or when a planner answers a ping that did
// not answer the first. That one may never have seen the request, which a frozen
// planner swallows. One that is only slow still answers pings.
func (c *Client) awaitNewPlanner(ctx context.Context) {
	first := c.ping(ctx)
	for wait.Sleep(ctx, pingInterval) == nil {
		if id := c.ping(ctx); id != "" && id != first {
			return
		}
	}
}

// ping returns an id of the leading planner's term, or "" if none answers.
func (c *Client) ping(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	var pong micro.Ping
	reply, err := c.js.Conn().RequestWithContext(ctx, micro.APIPrefix+".PING.tamp", nil)
	if err != nil || json.Unmarshal(reply.Data, &pong) != nil {
		return ""
	}
	return pong.ID
}

// plannerExpected reports whether a failover may be under way: a planner's
// lease has yet to expire, or NATS itself is electing.
func (c *Client) plannerExpected(ctx context.Context) bool {
	cluster, err := kv.Open(ctx, c.js, streams.Cluster)
	if err != nil {
		never := errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) ||
			c.js.Conn().IsConnected() && c.js.Conn().ConnectedClusterName() == ""
		return !never
	}
	entry, err := cluster.Get(ctx, state.PlannerLease)
	return err != nil || entry.Value != nil
}
