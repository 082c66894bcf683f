package client

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// A planner that is slower than one attempt only ever answers those that were given up.
func TestALateReplyCounts(t *testing.T) {
	t.Parallel()
	nc := natstest.Single(t).Connect(t)
	var pings int
	var first *nats.Msg
	for subject, handle := range map[string]nats.MsgHandler{
		// A new id ends an attempt sooner than its timeout does.
		micro.APIPrefix + ".PING.tamp": func(ping *nats.Msg) {
			pings++
			_ = ping.Respond(fmt.Appendf(nil, `{"id":"%d"}`, pings))
		},
		messages.SubjectForget: func(request *nats.Msg) {
			if first == nil {
				first = request
			} else {
				_ = first.Respond([]byte("{}"))
			}
		},
	} {
		if _, err := nc.Subscribe(subject, handle); err != nil {
			t.Fatal(err)
		}
	}
	c := testutil.Value(New(nc))(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if err := c.Forget(ctx, "caf\xe9"); !errors.Is(err, store.CodeInvalid) {
		t.Errorf("a name that is not UTF-8 gives %v, want an invalid error", err)
	}
	if err := c.Forget(ctx, "gone"); err != nil {
		t.Error(err)
	}
}
