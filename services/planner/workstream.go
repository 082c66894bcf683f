package planner

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/streams"
)

const (
	// workStreamCheckInterval is the time between two checks of the work stream.
	workStreamCheckInterval = 5 * time.Second
	// maxLeaderlessChecks is the number of checks in a row without a leader after which the work
	// stream is replaced. They span 20 seconds, and an election takes about 5.
	maxLeaderlessChecks = 5
)

// repairWorkStreamPeriodically creates the work stream again if it is missing or can elect no
// leader, until ctx ends. Nothing is lost with it, because the dispatcher repeats work that gets no
// grant, and each executor creates its consumer again.
//
// NATS 2.15.3 deletes a stream's emptied file before it syncs the next one. After a power cut of
// all nodes, each replica can therefore lack a message that its raft snapshot counts, and then
// waits for ever for a leader to send it. The work stream is prone to this, because nearly every
// acknowledgement empties it.
func (l *leader) repairWorkStreamPeriodically(ctx context.Context) {
	leaderlessChecks := 0
	for wait.Sleep(ctx, workStreamCheckInterval) == nil {
		var err error
		leaderlessChecks, err = l.repairWorkStream(ctx, leaderlessChecks)
		l.failures.Note(ctx, "cannot check or repair the work stream; trying again", err)
	}
}

// repairWorkStream makes one check. It takes the number of checks in a row that have found no
// leader, and returns the new number.
func (l *leader) repairWorkStream(ctx context.Context, leaderlessChecks int) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*workStreamCheckInterval)
	defer cancel()
	js := l.clusterState.JS
	work, err := js.Stream(ctx, streams.Work)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		l.Log.WarnContext(ctx, "creating the work stream, which is missing", "stream", streams.Work)
		return 0, streams.Apply(ctx, js, l.cfg.Streams)
	}
	if err != nil {
		return 0, err
	}
	info := work.CachedInfo()
	if info.Config.Replicas == 1 || info.Cluster == nil || info.Cluster.Leader != "" {
		return 0, nil
	}
	leaderlessChecks++
	if leaderlessChecks < maxLeaderlessChecks {
		return leaderlessChecks, nil
	}
	l.Log.WarnContext(ctx, "replacing the work stream, for which NATS elects no leader", "stream", streams.Work)
	if err := js.DeleteStream(ctx, streams.Work); err != nil {
		return 0, err
	}
	// The old configuration has the operator's settings, such as placement.
	_, err = js.CreateStream(ctx, info.Config)
	return 0, err
}
