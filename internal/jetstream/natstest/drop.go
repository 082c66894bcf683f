package natstest

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
)

// Drop makes a single server discard the requests whose subject matches pattern, until stop is
// called. They get no reply at all, as in a cluster while a stream has no leader.
func (n *NATS) Drop(t testing.TB, pattern string) (stop func()) {
	t.Helper()
	// Without a subscriber, the sender would be told at once that nobody responds.
	nc := n.Connect(t)
	sink := nats.NewInbox()
	_, err := nc.Subscribe(sink+".>", func(*nats.Msg) {})
	testutil.Must(t, err)
	testutil.Must(t, nc.Flush())
	account := n.Nodes[0].GlobalAccount()
	testutil.Must(t, account.AddMapping(pattern, sink+"."+pattern))
	return func() { account.RemoveMapping(pattern) }
}
