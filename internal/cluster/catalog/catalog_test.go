package catalog_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/streams"
)

// deposed answers reads as a NATS leader does that has missed all but the first write.
type deposed struct{ jetstream.JetStream }

type staleStream struct{ jetstream.Stream }

func (d deposed) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := d.JetStream.Stream(ctx, name)
	return staleStream{stream}, err
}

func (s staleStream) GetMsg(ctx context.Context, sequence uint64, opts ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	return onlyTheFirst(s.Stream.GetMsg(ctx, sequence, opts...))
}

func (s staleStream) GetLastMsgForSubject(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	return onlyTheFirst(s.Stream.GetLastMsgForSubject(ctx, subject))
}

func onlyTheFirst(msg *jetstream.RawStreamMsg, err error) (*jetstream.RawStreamMsg, error) {
	if err == nil && msg.Sequence > 1 {
		return nil, jetstream.ErrMsgNotFound
	}
	return msg, err
}

func TestAStaleReadHidesNoPartition(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		ctx := t.Context()
		js := testutil.Value(jetstream.New(n.Connect(t)))(t)
		natstest.Eventually(t, "the streams", func() bool { return streams.Apply(ctx, js, streams.Options{}) == nil })
		current, errCurrent := catalog.OpenCatalog(ctx, js)
		stale, errStale := catalog.OpenCatalog(ctx, deposed{js})
		testutil.Must(t, errors.Join(errCurrent, errStale,
			current.PutPartition(ctx, catalog.Partition{Table: "T"}), current.PutPartition(ctx, catalog.Partition{Table: "T", Name: "new"})))
		if p, err := stale.Partition(ctx, "T", "new"); !errors.Is(err, kv.ErrConflict) {
			t.Errorf("got %v, %v; want a conflict", p, err)
		}
		if names, err := stale.Partitions(ctx, "T"); !errors.Is(err, kv.ErrConflict) {
			t.Errorf("got %q, %v; want a conflict", names, err)
		}
		if p, err := current.Partition(ctx, "T", "other"); p.Exists() || err != nil {
			t.Errorf("got %v, %v; want no such partition", p, err)
		}
		if names, err := current.Partitions(ctx, "T"); err != nil || !slices.Equal(names, []string{"", "new"}) {
			t.Errorf("got %q, %v; want the unnamed partition and new", names, err)
		}
	})
}
