package kv_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/streams"
)

func errorOf[T any](_ T, err error) error { return err }

func TestADroppedRequestEndsBeforeADistantDeadline(t *testing.T) {
	t.Parallel()
	n := natstest.Single(t)
	kvBucket := open(t, n)
	js := testutil.Value(jetstream.New(n.Connect(t)))(t)
	stream := testutil.Value(kv.OpenStream(t.Context(), js, streams.Events))(t)
	n.Drop(t, "$JS.API.STREAM.>")

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var requests sync.WaitGroup
	for name, request := range map[string]func() error{
		"OpenStream":           func() error { return errorOf(kv.OpenStream(ctx, js, streams.Events)) },
		"Info":                 func() error { return errorOf(stream.Info(ctx)) },
		"GetMsg":               func() error { return errorOf(stream.GetMsg(ctx, 1)) },
		"GetLastMsgForSubject": func() error { return errorOf(stream.GetLastMsgForSubject(ctx, "a")) },
		"DeleteMsg":            func() error { return stream.DeleteMsg(ctx, 1) },
		"Purge":                func() error { return stream.Purge(ctx) },
		"Bucket.Purge":         func() error { return kvBucket.Purge(ctx, "a") },
	} {
		requests.Go(func() {
			if err := request(); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
				t.Errorf("%s gave %v with the caller's context at %v, want a timeout of its own", name, err, ctx.Err())
			}
		})
	}
	requests.Wait()
}
