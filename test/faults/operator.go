//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"reflect"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// operator runs one operation after another, and keeps their last records.
type operator struct {
	*cluster
	ended []messages.Operation
}

// runUntilCancelled runs operations with random settings until ctx ends.
func (o *operator) runUntilCancelled(ctx context.Context) {
	for wait.Sleep(ctx, 100*time.Millisecond) == nil {
		req := messages.CompactRequest{
			Mode:  []store.Mode{store.Reclaim, store.Optimize, store.Optimize, store.Migrate}[rand.IntN(4)],
			Scope: messages.Scope{Cluster: true}, KeepGoing: true, Verify: rand.IntN(2) == 0, Rate: rand.Int64N(2) * 500_000,
			Timeout: messages.Duration(time.Minute),
		}
		if op, err := o.run(ctx, req); err == nil {
			log.Printf("%s %s: %+v %v", op.Mode, op.State, op.Buckets, op.Errors)
		}
	}
}

// run starts an operation and waits for its end, checking each record on the way. If
// another operation is active, it waits for that one instead.
func (o *operator) run(ctx context.Context, req messages.CompactRequest) (messages.Operation, error) {
	op, refusal := o.client.Compact(ctx, req)
	if refusal != nil {
		op.ID = messages.ErrorOf(refusal).Operation
		if op.ID == "" {
			return op, refusal
		}
	}
	var err error
	for op, err = range o.client.Watch(ctx, op.ID) {
		if err != nil {
			return op, err
		}
		if c := op.Buckets; c.Pending+c.Running+c.Succeeded+c.Failed+c.Cancelled != c.Total || min(c.Pending, c.Running, c.Failed) < 0 {
			o.reportLoss("the counts of %s are %+v, want them to add up to the total", op.ID, c)
		}
	}
	for _, e := range op.Errors {
		if e.Code == store.CodeMismatch || e.Code == store.CodeDamaged {
			o.reportLoss("operation %s found %+v, want no damage or mismatch", op.ID, e)
		}
	}
	o.operations.Add(1)
	o.ended = append(o.ended, op)
	return op, refusal
}

// finish runs operations until one succeeds. It then checks that the record of each ended
// operation has not changed, and agrees with the results of its buckets.
func (o *operator) finish(ctx context.Context) error {
	for {
		op, err := o.run(ctx, messages.CompactRequest{Mode: store.Optimize, Scope: messages.Scope{Cluster: true}, Verify: true})
		if err == nil && op.State == messages.Succeeded {
			break
		}
		log.Printf("the last operation: %v %s %v", err, op.State, op.Errors)
		if wait.Sleep(ctx, time.Second) != nil {
			return fmt.Errorf("no operation succeeds: %w", ctx.Err())
		}
	}
	for _, op := range o.ended {
		now, err := o.client.Get(ctx, op.ID)
		if err != nil {
			return err
		}
		succeeded := 0
		before := int64(0)
		for bucket, err := range o.client.Buckets(ctx, op.ID) {
			if err != nil {
				return err
			}
			if bucket.Result != nil {
				succeeded++
				before += bucket.Result.Before
			}
		}
		o.checked.Add(1)
		if !reflect.DeepEqual(now, op) || succeeded != op.Buckets.Succeeded || before != op.Bytes.Before {
			o.reportLoss("%+v became %+v, with %d results; want an unchanged record that agrees with its results", op, now, succeeded)
		}
	}
	return nil
}
