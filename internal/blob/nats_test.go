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

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/blob/blobtest"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/store"
)

type natsFixture struct {
	blobtest.Fixture
	js     jetstream.JetStream
	stream jetstream.Stream
}

func onNATS(t *testing.T, n *natstest.NATS, opts ...nats.Option) natsFixture {
	js, err := jetstream.New(n.Connect(t, opts...))
	testutil.Must(t, err)
	f := natsFixture{js: js}
	natstest.Eventually(t, "the stream exists", func() bool {
		f.stream, err = js.CreateStream(t.Context(), jetstream.StreamConfig{
			Name: "OBJ_B", Subjects: []string{"$O.B.C.>", "$O.B.M.>"}, Discard: jetstream.DiscardNew, AllowRollup: true, Replicas: len(n.Nodes),
		})
		return err == nil
	})
	f.Fixture = blobtest.Fixture{T: t, Store: blob.NATS(js, "B"), Leftovers: func() int { return int(f.info().State.Msgs) }}
	return f
}

func (f natsFixture) info() *jetstream.StreamInfo {
	info, err := f.stream.Info(f.Context())
	testutil.Must(f.T, err)
	return info
}

func TestObjectsFitASmallPayloadAndSuitOtherClients(t *testing.T) {
	t.Parallel()
	f := onNATS(t, natstest.Single(t, func(o *server.Options) { o.MaxPayload = 8 << 10 }))
	other, err := f.js.ObjectStore(t.Context(), "B")
	testutil.Must(t, err)
	f.PutRandom("ours", 100_000)
	data, err := other.GetBytes(t.Context(), "ours")
	testutil.Must(t, err)
	_, err = other.Put(t.Context(), jetstream.ObjectMeta{Name: "theirs", Opts: &jetstream.ObjectMetaOptions{ChunkSize: 999}}, blobtest.Random(int64(len(data))))
	testutil.Must(t, err)
	f.WantContent("theirs", 100_000)
	testutil.Must(t, other.Delete(t.Context(), "ours"))
	f.WantNames("theirs")
	testutil.Must(t, f.Delete(t.Context(), "theirs"))
	testutil.Must(t, f.Tidy(t.Context(), time.Now()))
	f.WantEmpty()
}

func TestDamageAFullStreamAndAMissingOneAreToldApart(t *testing.T) {
	t.Parallel()
	f := onNATS(t, natstest.Single(t))
	ctx := t.Context()
	f.PutRandom("a", 1<<20)
	chunk, err := f.stream.GetMsg(ctx, 2)
	testutil.Must(t, err)
	testutil.Must(t, f.stream.DeleteMsg(ctx, 2))
	f.WantCode(f.Get(ctx, "a", io.Discard), store.CodeDamaged)
	f.WantCode(f.Get(ctx, "a", nil), store.CodeDamaged)
	_, err = f.js.Publish(ctx, chunk.Subject, chunk.Data) // the right size, in the wrong order
	testutil.Must(t, err)
	f.WantCode(f.Get(ctx, "a", io.Discard), store.CodeDamaged)

	f.PutRandom("a", 1<<20)
	f.WantCode(f.Get(ctx, "a", blobtest.Hook(func() { _ = f.Delete(ctx, "a") })), store.CodeNotFound)

	config := f.info().Config
	config.MaxBytes = 1 << 20
	_, err = f.js.UpdateStream(ctx, config)
	testutil.Must(t, err)
	f.WantCode(f.Put(ctx, "a", blobtest.Random(blobtest.Large), blobtest.Large), store.CodeNoSpace)
	f.WantNames()

	f.WantCode(blob.NATS(f.js, "MISSING").Get(ctx, "a", io.Discard), store.CodeUnavailable)
}

func TestCallsEndWhenNATSGoesSilent(t *testing.T) {
	t.Parallel()
	link := natstest.NewLink()
	f := onNATS(t, natstest.Single(t), link.Option())
	ctx := t.Context()
	defer link.Heal()
	f.PutRandom("old", blobtest.Large)
	// Both calls are in the middle when the link freezes.
	var midway, ended sync.WaitGroup
	midway.Add(2)
	freeze := sync.OnceFunc(link.Freeze)
	meet := func() { midway.Done(); midway.Wait(); freeze() }
	ended.Go(func() { f.WantCode(f.Get(ctx, "old", blobtest.Hook(sync.OnceFunc(meet))), store.CodeUnavailable) })
	ended.Go(func() { f.WantCode(f.Put(ctx, "new", blobtest.WithHook(meet), blobtest.Large), store.CodeUnavailable) })
	midway.Wait()
	start := time.Now()
	ended.Wait()
	if took := time.Since(start); took > 15*time.Second {
		t.Errorf("the calls took %v, want at most 15s", took)
	}
	link.Heal()
	f.WantNames("old")
}

func TestLosingTheLeaderMidwayLosesNothing(t *testing.T) {
	t.Parallel()
	n := natstest.Cluster(t)
	f := onNATS(t, n)
	ctx := t.Context()
	f.PutRandom("old", blobtest.Large)
	name := f.info().Cluster.Leader
	leader := slices.IndexFunc(n.Nodes, func(s *server.Server) bool { return s.Name() == name })
	var errPut error
	errGet := f.Get(ctx, "old", blobtest.Hook(sync.OnceFunc(func() {
		errPut = f.Put(ctx, "new", blobtest.WithHook(func() { n.Stop(leader) }), blobtest.Large)
	})))
	if errGet != nil {
		f.WantCode(errGet, store.CodeUnavailable)
	}
	if errPut != nil {
		f.WantCode(errPut, store.CodeUnavailable)
		natstest.Eventually(t, "the repeat succeeds", func() bool { return f.Put(ctx, "new", blobtest.Random(blobtest.Large), blobtest.Large) == nil })
	}
	f.WantContent("old", blobtest.Large)
	f.WantContent("new", blobtest.Large)
}

// A restarted node replays its log, with the purges of Get, List, Delete and Tidy in it.
func TestObjectsOutliveARestart(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		f := onNATS(t, n)
		ctx := t.Context()
		f.WantNames()
		testutil.Must(t, f.Delete(ctx, "a"))
		f.PutRandom("a", 1<<20)
		f.PutRandom("a", 1<<20)
		f.WantCode(f.Get(ctx, "b", io.Discard), store.CodeNotFound)
		testutil.Must(t, f.Tidy(ctx, time.Now().Add(time.Hour)))
		for node := range n.Nodes {
			n.Stop(node)
			n.Restart(t, node)
			natstest.Eventually(t, "the store answers", func() bool {
				return store.CodeOf(f.Get(ctx, "a", io.Discard)) != store.CodeUnavailable
			})
			f.WantContent("a", 1<<20)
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
	f.WantCode(f.Get(t.Context(), "a", io.Discard), store.CodeUnavailable)
}

// It is not parallel, because it measures the heap, which the server shares.
func TestALargeObjectTakesLittleMemory(t *testing.T) {
	const size = 200 << 20
	f := onNATS(t, natstest.Single(t))
	var peak uint64
	var calls int
	measure := blobtest.Hook(func() {
		calls++
		if calls%50 == 0 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			peak = max(peak, stats.HeapAlloc)
		}
	})
	put := sha256.New()
	got := sha256.New()
	start := time.Now()
	testutil.Must(t, f.Put(t.Context(), "large", io.TeeReader(blobtest.Random(size), io.MultiWriter(put, measure)), size))
	uploaded := time.Now()
	testutil.Must(t, f.Get(t.Context(), "large", io.MultiWriter(got, measure)))
	t.Logf("up in %v, down in %v, with a heap of %d MiB", uploaded.Sub(start), time.Since(uploaded), peak>>20)
	if same := slices.Equal(put.Sum(nil), got.Sum(nil)); !same || peak > size/2 {
		t.Errorf("same content: %v; the heap reached %d MiB; want the same content and at most 100 MiB", same, peak>>20)
	}
}
