package kv_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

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
	if err != nil {
		t.Fatal(err)
	}
	bucket, err := kv.Open(t.Context(), js, streams.Ops)
	if err != nil {
		t.Fatal(err)
	}
	return bucket
}

func TestOneOfRacingBatchesLandsWhole(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		buckets := []*kv.Bucket{open(t, n), open(t, n), open(t, n), open(t, n)}
		for round := range 10 {
			slot := fmt.Sprint("slot.", round)
			var winners atomic.Int32
			var racers sync.WaitGroup
			for i, bucket := range buckets {
				racers.Go(func() {
					own := fmt.Sprint("own.", round, ".", i)
					if _, err := bucket.Commit(t.Context(), kv.Write{Key: own, Value: []byte("x")}, kv.Update(slot, []byte(own), 0)); err == nil {
						winners.Add(1)
					}
				})
			}
			racers.Wait()
			entry, errGet := buckets[0].Get(t.Context(), slot)
			keys, errKeys := buckets[0].Keys(t.Context(), fmt.Sprint("own.", round, ".*"))
			if errors.Join(errGet, errKeys) != nil || winners.Load() > 1 || len(keys) != 1 || keys[0] != string(entry.Value) {
				t.Fatalf("%d winners; the slot holds %q beside %v (%v, %v)", winners.Load(), entry.Value, keys, errGet, errKeys)
			}
		}
	})
}

func TestABatchIsFencedByAnotherKey(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		bucket := open(t, n)
		stale, errFirst := bucket.Commit(t.Context(), kv.Update("epoch", []byte("1"), 0))
		current, errSecond := bucket.Commit(t.Context(), kv.Update("epoch", []byte("2"), stale))
		if err := errors.Join(errFirst, errSecond); err != nil {
			t.Fatal(err)
		}
		create := func(epoch uint64) error {
			_, err := bucket.Commit(t.Context(),
				kv.Write{Key: "record", Value: []byte("x"), If: &kv.Check{Key: "epoch", Revision: epoch}}, kv.Update("slot", []byte("x"), 0))
			return err
		}
		if err := create(stale); !errors.Is(err, kv.ErrConflict) {
			t.Fatalf("under a stale epoch: %v", err)
		}
		if err := create(current); err != nil {
			t.Fatalf("under the current epoch: %v", err)
		}
	})
}
