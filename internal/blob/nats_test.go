package blob_test

import (
	"crypto/sha256"
	"io"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
)

type natsFixture struct {
	fixture
	js     jetstream.JetStream
	stream jetstream.Stream
}

func onNATS(t *testing.T, n *natstest.NATS, opts ...nats.Option) natsFixture {
	js, err := jetstream.New(n.Connect(t, opts...))
	check(t, err)
	f := natsFixture{js: js}
	natstest.Eventually(t, "the stream exists", func() bool {
		f.stream, err = js.CreateStream(t.Context(), jetstream.StreamConfig{
			Name: "OBJ_B", Subjects: []string{"$O.B.C.>", "$O.B.M.>"}, Discard: jetstream.DiscardNew, AllowRollup: true, Replicas: len(n.Nodes),
		})
		return err == nil
	})
	f.fixture = fixture{t, blob.NATS(js, "B"), func() int { return int(f.info().State.Msgs) }}
	return f
}

func (f natsFixture) info() *jetstream.StreamInfo {
	info, err := f.stream.Info(f.Context())
	check(f.T, err)
	return info
}

func TestObjectsFitASmallPayloadAndSuitOtherClients(t *testing.T) {
	t.Parallel()
	f := onNATS(t, natstest.Single(t, func(o *server.Options) { o.MaxPayload = 8 << 10 }))
	other, err := f.js.ObjectStore(t.Context(), "B")
	check(t, err)
	f.put("ours", 100_000)
	data, err := other.GetBytes(t.Context(), "ours")
	check(t, err)
	_, err = other.Put(t.Context(), jetstream.ObjectMeta{Name: "theirs", Opts: &jetstream.ObjectMetaOptions{ChunkSize: 999}}, noise(int64(len(data))))
	check(t, err)
	f.holds("theirs", 100_000)
	check(t, other.Delete(t.Context(), "ours"))
	f.lists("theirs")
	check(t, f.Delete(t.Context(), "theirs"))
	check(t, f.Tidy(t.Context(), time.Now()))
	f.isEmpty()
}

func TestDamageAFullStreamAndAMissingOneAreToldApart(t *testing.T) {
	t.Parallel()
	f, ctx := onNATS(t, natstest.Single(t)), t.Context()
	f.put("a", 1<<20)
	chunk, err := f.stream.GetMsg(ctx, 2)
	check(t, err)
	check(t, f.stream.DeleteMsg(ctx, 2))
	f.fails(f.Get(ctx, "a", io.Discard), store.CodeDamaged)
	_, err = f.js.Publish(ctx, chunk.Subject, chunk.Data) // the right size, in the wrong order
	check(t, err)
	f.fails(f.Get(ctx, "a", io.Discard), store.CodeDamaged)

	f.put("a", 1<<20)
	f.fails(f.Get(ctx, "a", hook(func() { _ = f.Delete(ctx, "a") })), store.CodeNotFound)

	config := f.info().Config
	config.MaxBytes = 1 << 20
	_, err = f.js.UpdateStream(ctx, config)
	check(t, err)
	f.fails(f.Put(ctx, "a", noise(large), large), store.CodeNoSpace)
	f.lists()

	f.fails(blob.NATS(f.js, "MISSING").Get(ctx, "a", io.Discard), store.CodeUnavailable)
}

func TestCallsEndWhenNATSGoesSilent(t *testing.T) {
	t.Parallel()
	link := natstest.NewLink()
	f, ctx := onNATS(t, natstest.Single(t), link.Option()), t.Context()
	defer link.Heal()
	f.put("old", large)
	// Both calls are in the middle when the link freezes.
	var midway, ended sync.WaitGroup
	midway.Add(2)
	freeze := sync.OnceFunc(link.Freeze)
	meet := func() { midway.Done(); midway.Wait(); freeze() }
	ended.Go(func() { f.fails(f.Get(ctx, "old", hook(sync.OnceFunc(meet))), store.CodeUnavailable) })
	ended.Go(func() { f.fails(f.Put(ctx, "new", interrupted(meet), large), store.CodeUnavailable) })
	midway.Wait()
	start := time.Now()
	ended.Wait()
	if took := time.Since(start); took > 15*time.Second {
		t.Errorf("the calls took %v", took)
	}
	link.Heal()
	f.lists("old")
}

func TestLosingTheLeaderMidwayLosesNothing(t *testing.T) {
	t.Parallel()
	n := natstest.Cluster(t)
	f, ctx := onNATS(t, n), t.Context()
	f.put("old", large)
	name := f.info().Cluster.Leader
	leader := slices.IndexFunc(n.Nodes, func(s *server.Server) bool { return s.Name() == name })
	var errPut error
	errGet := f.Get(ctx, "old", hook(sync.OnceFunc(func() {
		errPut = f.Put(ctx, "new", interrupted(func() { n.Stop(leader) }), large)
	})))
	if errGet != nil {
		f.fails(errGet, store.CodeUnavailable)
	}
	if errPut != nil {
		f.fails(errPut, store.CodeUnavailable)
		natstest.Eventually(t, "the repeat succeeds", func() bool { return f.Put(ctx, "new", noise(large), large) == nil })
	}
	f.holds("old", large)
	f.holds("new", large)
}

// A restarted node replays its log, with the purges of Get, List, Delete and Tidy in it.
func TestObjectsOutliveARestart(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		f, ctx := onNATS(t, n), t.Context()
		f.lists()
		check(t, f.Delete(ctx, "a"))
		f.put("a", 1<<20)
		f.put("a", 1<<20)
		f.fails(f.Get(ctx, "b", io.Discard), store.CodeNotFound)
		check(t, f.Tidy(ctx, time.Now().Add(time.Hour)))
		for node := range n.Nodes {
			n.Stop(node)
			n.Restart(t, node)
			natstest.Eventually(t, "the store answers", func() bool {
				return store.CodeOf(f.Get(ctx, "a", io.Discard)) != store.CodeUnavailable
			})
			f.holds("a", 1<<20)
		}
	})
}

func TestALeaderWithoutAQuorumDoesNotSayNotFound(t *testing.T) {
	t.Parallel()
	n := natstest.Cluster(t)
	f := onNATS(t, n)
	leader := f.info().Cluster.Leader
	for i, node := range n.Nodes {
		if node.Name() != leader {
			n.Stop(i)
		}
	}
	f.fails(f.Get(t.Context(), "a", io.Discard), store.CodeUnavailable)
}

// It is not parallel, because it measures the heap, which the server shares.
func TestALargeObjectTakesLittleMemory(t *testing.T) {
	const size = 200 << 20
	f := onNATS(t, natstest.Single(t))
	var peak uint64
	var calls int
	measure := hook(func() {
		if calls++; calls%50 == 0 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			peak = max(peak, stats.HeapAlloc)
		}
	})
	put, got := sha256.New(), sha256.New()
	start := time.Now()
	check(t, f.Put(t.Context(), "large", io.TeeReader(noise(size), io.MultiWriter(put, measure)), size))
	uploaded := time.Now()
	check(t, f.Get(t.Context(), "large", io.MultiWriter(got, measure)))
	t.Logf("up in %v, down in %v, with a heap of %d MiB", uploaded.Sub(start), time.Since(uploaded), peak>>20)
	if same := slices.Equal(put.Sum(nil), got.Sum(nil)); !same || peak > size/2 {
		t.Errorf("same content: %v; the heap reached %d MiB", same, peak>>20)
	}
}
