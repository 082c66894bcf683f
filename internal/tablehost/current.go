package tablehost

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/streams"
)

// followTimeout is how long reads wait for the log's last message before a barrier is sent. If
// that message was lost on its way, only a later one shows it.
const followTimeout = service.PollInterval / 2

// logServer is what a term has learnt about the NATS server to which it is connected.
type logServer struct {
	// id is new for each run of a server, and a server cannot join a cluster while it runs.
	id string
	// standalone is set if that server keeps the log, and belongs to no cluster.
	standalone bool
}

// currentView returns a view that has every write acknowledged so far. It stores a barrier only
// if it cannot show that otherwise.
func (t *term) currentView() (*mergetree.View, error) {
	if t.logIsStandalone() {
		ctx, cancel := context.WithTimeout(t.ctx, followTimeout)
		defer cancel()
		if view := t.viewWithoutBarrier(ctx); view != nil {
			return view, nil
		}
	}
	return t.awaitBarrier()
}

// logIsStandalone reports whether the log is on the connected server, and that server is in no
// cluster. In a cluster, a NATS leader that has been replaced answers for a few more seconds, and
// only a stored message shows that it has not been. That goes for a stream with one replica too,
// since it can be given more at any time.
func (t *term) logIsStandalone() bool {
	nc := t.session.clusterState.Conn()
	id := nc.ConnectedServerId()
	if id == "" || nc.ConnectedClusterName() != "" {
		return false
	}
	if id != t.logServer.id {
		log, err := t.session.openStream(t.ctx, streams.Log(t.bucket.table.ID))
		if err != nil {
			return false
		}
		t.logServer = logServer{id, keptAloneBy(nc.ConnectedServerName(), log.CachedInfo())}
	}
	return t.logServer.standalone
}

// keptAloneBy reports whether a stream is on the named server, and outside any cluster. A server
// that is in no cluster can still reach a clustered stream through a leaf node.
func keptAloneBy(server string, info *jetstream.StreamInfo) bool {
	where := info.Cluster
	return info.Config.Replicas == 1 && where != nil && where.Name == "" && where.RaftGroup == "" && where.Leader == server
}

// viewWithoutBarrier returns a view that has every write acknowledged so far, or nil if it cannot
// show that before ctx ends. It asks a standalone server where the log ends, and stores nothing.
//
// The tree must have reached that end, and must have skipped no batch on the way. It skips batches
// only if a later leader trims them first. Such a leader has stored a barrier before it trims, and
// the log always keeps its last barrier. So each check below is made after its view is taken, and
// fails if the log has a barrier that follow has not accepted.
func (t *term) viewWithoutBarrier(ctx context.Context) *mergetree.View {
	view, last := t.viewIfLast(ctx, t.bucket.id.LogFilter(), t.followed.Load())
	if view != nil || last == 0 || !t.awaitFollowed(ctx, last) {
		return view
	}
	// Later batches do not matter now, or steady writes would hold a read up for ever.
	view, _ = t.viewIfLast(ctx, t.bucket.id.BarrierSubject(), t.barrier.last)
	return view
}

// viewIfLast takes a view, and then asks for the last sequence of the log that matches pattern. It
// returns the view only if that is want. The sequence is 0 if it could not be learnt.
func (t *term) viewIfLast(ctx context.Context, pattern string, want uint64) (*mergetree.View, uint64) {
	view, err := t.tree.View()
	if err != nil {
		return nil, 0
	}
	nc := t.session.clusterState.Conn()
	last, err := kv.LastSequence(ctx, nc, nats.NewMsg(t.bucket.id.BarrierSubject()), pattern)
	// A log that ends too early has lost messages, so its sequences prove nothing.
	if err != nil || last < want || nc.ConnectedServerId() != t.logServer.id {
		view.Close()
		return nil, 0
	}
	if last != want {
		view.Close()
		return nil, last
	}
	return view, last
}

// awaitFollowed waits until follow has handled the message at sequence, and reports whether it did
// before ctx ended.
func (t *term) awaitFollowed(ctx context.Context, sequence uint64) bool {
	for t.followed.Load() < sequence {
		select {
		case <-ctx.Done():
			return false
		case late := <-t.barrier.arrived:
			late.view.Close()
		case <-t.followedMore:
		}
	}
	return true
}
