package kv_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/streams"
)

func open(t *testing.T, n *natstest.NATS) *kv.Bucket {
	t.Helper()
	js, err := jetstream.New(n.Connect(t))
	if err == nil {
		err = streams.Apply(t.Context(), js, streams.Options{})
	}
	testutil.Must(t, err)
	kvBucket, err := kv.Open(t.Context(), js, streams.Ops)
	testutil.Must(t, err)
	return kvBucket
}

func TestOneOfRacingBatchesIsStoredWhole(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		kvBuckets := []*kv.Bucket{open(t, n), open(t, n), open(t, n), open(t, n)}
		for round := range 10 {
			slot := fmt.Sprint("slot.", round)
			var winners atomic.Int32
			var racers sync.WaitGroup
			for i, kvBucket := range kvBuckets {
				racers.Go(func() {
					own := fmt.Sprint("own.", round, ".", i)
					if _, err := kvBucket.Commit(t.Context(), kv.Write{Key: own, Value: []byte("x")}, kv.Update(slot, []byte(own), 0)); err == nil {
						winners.Add(1)
					}
				})
			}
			racers.Wait()
			entry, errGet := kvBuckets[0].Get(t.Context(), slot)
			keys, errKeys := kvBuckets[0].Keys(t.Context(), fmt.Sprint("own.", round, ".*"))
			if errors.Join(errGet, errKeys) != nil || winners.Load() > 1 || len(keys) != 1 || keys[0] != string(entry.Value) {
				t.Fatalf("got %d winners, slot %q, keys %v and errors %v, %v; want at most one winner, and only the key that the slot names",
					winners.Load(), entry.Value, keys, errGet, errKeys)
			}
		}
	})
}

func TestABatchIsFencedByAnotherKey(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		kvBucket := open(t, n)
		stale, errFirst := kvBucket.Commit(t.Context(), kv.Update("epoch", []byte("1"), 0))
		current, errSecond := kvBucket.Commit(t.Context(), kv.Update("epoch", []byte("2"), stale))
		testutil.Must(t, errors.Join(errFirst, errSecond))
		create := func(epoch uint64) error {
			_, err := kvBucket.Commit(t.Context(),
				kv.Write{
					Key:   "record",
					Value: []byte("x"),
					If:    &kv.Check{Key: "epoch", Revision: epoch},
				}, kv.Update("slot", []byte("x"), 0))
			return err
		}
		if err := create(stale); !errors.Is(err, kv.ErrConflict) {
			t.Fatalf("a batch under a stale epoch gave %v, want %v", err, kv.ErrConflict)
		}
		if err := create(current); err != nil {
			t.Fatalf("a batch under the current epoch gave %v, want no error", err)
		}
	})
}
