package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/oklog/ulid/v2"

	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// serviceList lists the longest history that a planner keeps, and one of a tenth of that length.
func serviceList(ctx context.Context, b *bench) error {
	const few, many = 1000, 10_000
	return withCluster(ctx, b, 1, 1, func(c *cluster) error {
		var model messages.Operation
		if _, err := c.operation(func(op messages.Operation) error {
			model = op
			return nil
		}); err != nil {
			return err
		}
		var times []time.Duration
		kept := 1
		for _, size := range []int{few, many} {
			if err := c.copyRecord(model, size-kept); err != nil {
				return err
			}
			kept = size
			took, err := c.timeList(size)
			if err != nil {
				return err
			}
			times = append(times, took)
		}
		growth := float64(times[1]) / float64(times[0])
		b.report("listing 1,000 and 10,000 operations", fmt.Sprintf("%v and %v, %.1f times as long",
			times[0].Round(time.Millisecond), times[1].Round(time.Millisecond), growth), "linear, taken as at most 12", growth <= 12)
		return nil
	})
}

// copyRecord stores n copies of an ended operation's record, each under a new id.
func (c *cluster) copyRecord(op messages.Operation, n int) error {
	js, err := jetstream.New(c.nc)
	if err != nil {
		return err
	}
	for range n {
		op.ID = messages.OperationID(ulid.Make().String())
		value, err := json.Marshal(op)
		if err != nil {
			return err
		}
		if _, err := js.Publish(c.ctx, "$KV."+streams.Ops+"."+messages.OperationKey(op.ID), value); err != nil {
			return err
		}
	}
	return nil
}

// timeList returns the median time of listing all operations, and fails unless there are want.
func (c *cluster) timeList(want int) (time.Duration, error) {
	var times [7]time.Duration
	for i := range times {
		start := time.Now()
		listed := 0
		for _, err := range c.client.List(c.ctx, messages.Scope{}) {
			if err != nil {
				return 0, err
			}
			listed++
		}
		times[i] = time.Since(start)
		if listed != want {
			return 0, fmt.Errorf("listed %d of %d operations", listed, want)
		}
	}
	return quantile(times[:], 0.5), nil
}
