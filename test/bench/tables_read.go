package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/streams"
)

// tableRead compares a point read with a get from a NATS KV bucket with the client library's
// defaults. It also times a core NATS request, which is the least that asking another client takes.
func tableRead(ctx context.Context, b *bench) error {
	const writes, reads = 200, 3000
	return tableSetup{executors: 1, buckets: 4}.run(ctx, b, func(h *hostedTable) error {
		message := make([]byte, documentSize)
		peer, err := h.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "BARE"})
		key := func(i int) string { return tableKey(i * (writes * rowsPerWrite / reads)) }
		for i := 0; i < reads && err == nil; i++ {
			_, err = peer.Put(ctx, key(i), message)
		}
		if err := errors.Join(err, h.echo("bare.echo"), h.fill(0, writes), h.commit("")); err != nil {
			return err
		}
		before, err := h.logLength()
		if err != nil {
			return err
		}
		var times [3][reads]time.Duration
		for i := range reads {
			for side, trip := range []func() error{
				func() error { return h.find(key(i)) },
				func() error {
					_, err := peer.Get(ctx, key(i))
					return err
				},
				func() error {
					_, err := h.nc.RequestWithContext(ctx, "bare.echo", message)
					return err
				},
			} {
				start := time.Now()
				if err := trip(); err != nil {
					return err
				}
				times[side][i] = time.Since(start)
			}
		}
		after, err := h.logLength()
		if err != nil {
			return err
		}
		median := func(side int) time.Duration { return quantile(times[side][:], 0.5).Round(time.Microsecond) }
		ratio := float64(median(0)) / float64(median(1))
		b.report("a point read", fmt.Sprintf("%v, which is %.1f KV gets of %v, where a core NATS request takes %v",
			median(0), ratio, median(1), median(2)), "at most 1.5 KV gets", ratio <= 1.5)
		b.report("messages stored by 3,000 reads", fmt.Sprint(after-before), "none", after == before)
		return nil
	})
}

// logLength returns how many messages the table's log has ever stored.
func (h *hostedTable) logLength() (uint64, error) {
	log, err := h.js.Stream(h.ctx, streams.Log(h.table.Definition().ID))
	if err != nil {
		return 0, err
	}
	return log.CachedInfo().State.LastSeq, nil
}

func (h *hostedTable) echo(subject string) error {
	nc, err := h.connect()
	if err != nil {
		return err
	}
	_, err = nc.Subscribe(subject, func(msg *nats.Msg) { _ = msg.Respond(msg.Data) }) // A failure shows as a missing reply.
	return errors.Join(err, nc.Flush())
}
