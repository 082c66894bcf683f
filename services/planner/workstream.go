package planner

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/streams"
)

const (
	// workStreamCheckInterval is the time between two checks of the work stream.
	workStreamCheckInterval = 5 * time.Second
	// maxLeaderlessChecks is the number of checks in a row without a leader after which the work
	// stream is replaced. They span 20 seconds, and an election takes about 5 seconds.
	maxLeaderlessChecks = 5
)

// workStreamHistory is what the checks of the work stream have found so far.
type workStreamHistory struct {
	// config is the latest configuration, with the operator's settings such as placement. It is nil
	// until a check has found the stream.
	config *jetstream.StreamConfig
	// leaderlessChecks counts the latest checks in a row that found every replica up and none leading.
	leaderlessChecks int
}

// repairWorkStreamPeriodically creates the work stream again if it is missing or can elect no
// leader, until ctx ends. Nothing is lost with it, because the dispatcher repeats work that gets no
// grant, and each executor creates its consumer again.
//
// NATS 2.15.3 deletes a stream's emptied file before it syncs the next one. After a power cut of
// all nodes, each replica can therefore lack a message that its raft snapshot counts, and then
// waits for ever for a leader to send it. The work stream is prone to this, because nearly every
// acknowledgement empties it.
func (l *leader) repairWorkStreamPeriodically(ctx context.Context) {
	var history workStreamHistory
	for wait.Sleep(ctx, workStreamCheckInterval) == nil {
		l.failures.Note(ctx, "cannot check or repair the work stream; trying again", l.repairWorkStream(ctx, &history))
	}
}

// repairWorkStream makes one check, and adds it to history.
func (l *leader) repairWorkStream(ctx context.Context, history *workStreamHistory) error {
	ctx, cancel := context.WithTimeout(ctx, 2*workStreamCheckInterval)
	defer cancel()
	work, err := l.clusterState.JS.Stream(ctx, streams.Work)
	if err != nil {
		history.leaderlessChecks = 0
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return l.createWorkStream(ctx, history.config)
		}
		return err
	}
	info := work.CachedInfo()
	history.config = &info.Config
	if !leaderlessWithEveryReplicaUp(info) {
		history.leaderlessChecks = 0
		return nil
	}
	history.leaderlessChecks++
	if history.leaderlessChecks < maxLeaderlessChecks || !l.lease.Held() {
		return nil
	}
	history.leaderlessChecks = 0
	l.Log.WarnContext(ctx, "deleting the work stream, for which NATS elects no leader", "stream", streams.Work)
	if err := l.clusterState.JS.DeleteStream(ctx, streams.Work); err != nil {
		return err
	}
	return l.createWorkStream(ctx, history.config)
}

// createWorkStream creates the work stream with config, or as a new cluster would if that is nil.
func (l *leader) createWorkStream(ctx context.Context, config *jetstream.StreamConfig) error {
	l.Log.WarnContext(ctx, "creating the work stream again", "stream", streams.Work)
	if config == nil {
		return streams.Apply(ctx, l.clusterState.JS, l.cfg.Streams)
	}
	_, err := l.clusterState.JS.CreateStream(ctx, *config)
	return err
}

// leaderlessWithEveryReplicaUp reports whether a replicated stream has no leader although all of its
// servers are up. While one is down, NATS may have no place for a new stream, and no service starts
// without the work stream.
func leaderlessWithEveryReplicaUp(info *jetstream.StreamInfo) bool {
	if info.Config.Replicas == 1 || info.Cluster == nil || info.Cluster.Leader != "" {
		return false
	}
	return !slices.ContainsFunc(info.Cluster.Replicas, func(peer *jetstream.PeerInfo) bool { return peer.Offline })
}
