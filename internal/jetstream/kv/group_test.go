package kv

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
)

// publishTogether has each caller store a row and a cursor that expects the given sequence. It holds
// the group's turn until all of them wait, so that they share one batch.
func publishTogether(t *testing.T, g *Group, expected []uint64) ([]uint64, []error) {
	sequences := make([]uint64, len(expected))
	errs := make([]error, len(expected))
	g.turn <- struct{}{}
	var callers sync.WaitGroup
	for i := range expected {
		row := nats.NewMsg(fmt.Sprint("group.row.", i))
		cursor := nats.NewMsg(fmt.Sprint("group.cursor.", i))
		cursor.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(expected[i], 10))
		cursor.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
		callers.Go(func() { sequences[i], errs[i] = g.Publish(t.Context(), row, cursor) })
	}
	natstest.Eventually(t, "all callers to wait", func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return len(g.waiting) == len(expected)
	})
	<-g.turn
	callers.Wait()
	return sequences, errs
}

func TestCallersShareABatchButNotAConflict(t *testing.T) {
	natstest.Both(t, func(t *testing.T, n *natstest.NATS) {
		const callers, stale = 5, 2
		js := testutil.Value(jetstream.New(n.Connect(t)))(t)
		config := jetstream.StreamConfig{Name: "GROUP", Subjects: []string{"group.>"}, AllowAtomicPublish: true, AllowRollup: true, Replicas: len(n.Nodes)}
		stream := testutil.Value(js.CreateStream(t.Context(), config))(t)
		cursorAt := func(caller int, sequence uint64) (batch string) {
			msg := testutil.Value(stream.GetMsg(t.Context(), sequence))(t)
			if want := fmt.Sprint("group.cursor.", caller); msg.Subject != want {
				t.Fatalf("message %d is on %s, want %s", sequence, msg.Subject, want)
			}
			return msg.Header.Get("Nats-Batch-Id")
		}
		g := NewGroup(js.Conn())

		sequences, errs := publishTogether(t, g, make([]uint64, callers))
		testutil.Must(t, errors.Join(errs...))
		for caller, sequence := range sequences {
			if batch := cursorAt(caller, sequence); batch == "" || batch != cursorAt(0, sequences[0]) {
				t.Errorf("caller %d has the batch %q to itself", caller, batch)
			}
		}

		sequences[stale] = 0
		sequences, errs = publishTogether(t, g, sequences)
		if !errors.Is(errs[stale], ErrConflict) {
			t.Errorf("the stale caller got %v, want a conflict", errs[stale])
		}
		for caller, sequence := range sequences {
			if caller != stale {
				testutil.Must(t, errs[caller])
				cursorAt(caller, sequence)
			}
		}
		// Each caller has one cursor left, and all but the stale one have two rows.
		if got, want := testutil.Value(stream.Info(t.Context()))(t).State.Msgs, uint64(3*callers-1); got != want {
			t.Errorf("the stream has %d messages, want %d", got, want)
		}
	})
}

func TestACancelledCallerLeavesTheGroup(t *testing.T) {
	g := NewGroup(nil)
	g.turn <- struct{}{}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := g.Publish(ctx, nats.NewMsg("group.row")); !errors.Is(err, context.Canceled) || len(g.waiting) > 0 {
		t.Errorf("got %v with %d callers waiting, want the cancel and none", err, len(g.waiting))
	}
}
