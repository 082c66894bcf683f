package tablehost

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// heldTerm is a term that does not follow its log, so that a test decides how far it has come.
type heldTerm struct {
	*term
	t *testing.T
}

// newHeldTerm returns a term that has accepted its own barrier, which is all that its log holds.
func newHeldTerm(t *testing.T) heldTerm {
	t.Parallel()
	js := testutil.Value(jetstream.New(natstest.Single(t).Connect(t)))(t)
	table := messages.Table{ID: "T"}
	testutil.Must(t, catalog.CreateStreams(t.Context(), js, table, time.Hour, streams.Options{}))
	h := heldTerm{t: t, term: &term{
		ctx:          t.Context(),
		session:      &session{clusterState: &state.State{JS: js}},
		bucket:       &bucket{id: catalog.Bucket{Table: table.ID}, table: table},
		tree:         testutil.Value(mergetree.Open(t.TempDir(), mergetree.Config{}))(t),
		followedMore: wait.NewSignal(),
	}}
	t.Cleanup(func() { testutil.Must(t, h.tree.Close()) })
	natstest.Eventually(t, "the server to count as standalone", h.logIsStandalone)
	h.barrier.last = h.store(h.bucket.id.BarrierSubject())
	h.followTo(h.barrier.last)
	return h
}

func (h heldTerm) store(subject string) uint64 {
	return testutil.Value(h.session.clusterState.JS.Publish(h.ctx, subject, nil))(h.t).Sequence
}

func (h heldTerm) followTo(sequence uint64) {
	h.followed.Store(sequence)
	h.followedMore.Set()
}

// answers reports whether a read gets a view without a barrier within a time.
func (h heldTerm) answers(within time.Duration) bool {
	ctx, cancel := context.WithTimeout(h.ctx, within)
	defer cancel()
	view := h.viewWithoutBarrier(ctx)
	if view != nil {
		view.Close()
	}
	return view != nil
}

// answersAfter is like answers, and calls meanwhile once the read has learnt where the log ends.
func (h heldTerm) answersAfter(meanwhile func()) bool {
	replies := testutil.Value(h.session.clusterState.Conn().SubscribeSync("_INBOX.>"))(h.t)
	answered := make(chan bool, 1)
	go func() { answered <- h.answers(time.Minute) }()
	for refused := false; !refused; {
		reply := testutil.Value(replies.NextMsg(time.Minute))(h.t)
		refused = strings.Contains(string(reply.Data), "wrong last sequence")
	}
	meanwhile()
	return <-answered
}

func TestAReadWaitsForTheBatchesBeforeItAndForNoOthers(t *testing.T) {
	h := newHeldTerm(t)
	h.store(catalog.Bucket{Table: h.bucket.id.Table, Index: 1}.LogSubject())
	if !h.answers(time.Minute) {
		t.Error("a batch of another bucket holds a read up, want an answer")
	}
	batch := h.store(h.bucket.id.LogSubject())
	if h.answers(200 * time.Millisecond) {
		t.Error("a tree that lacks a batch answers, want it to wait")
	}
	if !h.answersAfter(func() {
		h.store(h.bucket.id.LogSubject())
		h.followTo(batch)
	}) {
		t.Error("a batch that was stored during a read holds it up, want an answer")
	}
}

func TestALeaderThatWasReplacedBeforeAReadDoesNotAnswer(t *testing.T) {
	h := newHeldTerm(t)
	batch := h.store(h.bucket.id.LogSubject())
	h.store(h.bucket.id.BarrierSubject())
	h.followTo(batch)
	if h.answers(200 * time.Millisecond) {
		t.Error("it answers, although its successor may have trimmed batches that it never saw")
	}
}

func TestALeaderThatIsReplacedDuringAReadDoesNotAnswer(t *testing.T) {
	h := newHeldTerm(t)
	batch := h.store(h.bucket.id.LogSubject())
	if h.answersAfter(func() {
		h.store(h.bucket.id.BarrierSubject())
		h.followTo(batch)
	}) {
		t.Error("it answers, although its successor may have trimmed batches that it never saw")
	}
}

func TestALogThatHasLostItsEndIsNotBelieved(t *testing.T) {
	h := newHeldTerm(t)
	h.followTo(h.store(h.bucket.id.LogSubject()) + 10)
	if h.answers(time.Minute) {
		t.Error("it answers, although the log's newest batch is not the one that it has applied")
	}
}

func TestOnlyTheServerThatWasFoundStandaloneIsBelieved(t *testing.T) {
	h := newHeldTerm(t)
	h.logServer.id = "a server that has stopped"
	if h.answers(time.Minute) {
		t.Error("it believes another server, want no answer")
	}
	for name, where := range map[string]*jetstream.ClusterInfo{
		"an unknown place": nil,
		"another server":   {Leader: "other"},
		"a cluster":        {Leader: "single", Name: "cluster"},
	} {
		if keptAloneBy("single", &jetstream.StreamInfo{Config: jetstream.StreamConfig{Replicas: 1}, Cluster: where}) {
			t.Errorf("a log in %s counts as standalone, want it not to", name)
		}
	}
}
