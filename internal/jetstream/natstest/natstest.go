// Package natstest runs real NATS servers on loopback for the length of a test.
package natstest

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// NATS is one server or a cluster of three, with JetStream on files.
type NATS struct {
	// Nodes are the servers. Restart replaces an element.
	Nodes   []*server.Server
	options []*server.Options
}

// Single starts one server. Each tweak may change its options first.
func Single(t testing.TB, tweaks ...func(*server.Options)) *NATS {
	t.Helper()
	n := &NATS{}
	n.add(t, options(t, "single"), tweaks)
	return n
}

// Cluster starts three servers, and waits until they have a leader.
func Cluster(t testing.TB, tweaks ...func(*server.Options)) *NATS {
	t.Helper()
	n := &NATS{}
	// A clustered server needs a route to start with. The first server's route leads to a listener
	// that never answers, and that server learns of the others when they connect.
	silent := listen(t)
	routes := []*url.URL{route(silent.Addr())}
	for i := range 3 {
		opts := options(t, fmt.Sprintf("node-%d", i))
		opts.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT}
		opts.Routes = slices.Clone(routes[min(i, 1):])
		n.add(t, opts, tweaks)
		address := n.Nodes[i].ClusterAddr()
		n.options[i].Cluster.Port = address.Port
		routes = append(routes, route(address))
	}
	for i, opts := range n.options {
		opts.Routes = slices.Delete(slices.Clone(routes[1:]), i, i+1)
	}
	Eventually(t, "the cluster to have a leader that knows all nodes", func() bool {
		return slices.ContainsFunc(n.Nodes, func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == 3 })
	})
	return n
}

// Both runs a test on one server and on three, which behave differently.
func Both(t *testing.T, test func(*testing.T, *NATS)) {
	t.Helper()
	t.Parallel()
	t.Run("one node", func(t *testing.T) {
		t.Parallel()
		test(t, Single(t))
	})
	t.Run("three nodes", func(t *testing.T) {
		t.Parallel()
		test(t, Cluster(t))
	})
}

func route(address net.Addr) *url.URL { return &url.URL{Scheme: "nats-route", Host: address.String()} }

func options(t testing.TB, name string) *server.Options {
	return &server.Options{
		ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT,
		JetStream: true, StoreDir: t.TempDir(), NoSigs: true, NoLog: true,
	}
}

// add starts one more node, and stops it when the test ends.
func (n *NATS) add(t testing.TB, opts *server.Options, tweaks []func(*server.Options)) {
	t.Helper()
	for _, tweak := range tweaks {
		tweak(opts)
	}
	i := len(n.Nodes)
	n.Nodes = append(n.Nodes, nil)
	n.options = append(n.options, opts)
	n.Restart(t, i)
	t.Cleanup(func() { n.Stop(i) })
	if address, ok := n.Nodes[i].Addr().(*net.TCPAddr); ok {
		opts.Port = address.Port
	}
}

// Stop shuts a node down.
func (n *NATS) Stop(node int) {
	n.Nodes[node].Shutdown()
	n.Nodes[node].WaitForShutdown()
}

// Restart starts a stopped node on its old ports and files.
func (n *NATS) Restart(t testing.TB, node int) {
	t.Helper()
	// Another test's connection may hold the old port for a moment.
	Eventually(t, "the NATS server to start", func() bool {
		s, err := server.NewServer(n.options[node].Clone())
		if err != nil {
			t.Fatal(err)
		}
		n.Nodes[node] = s
		s.Start()
		ready := s.ReadyForConnections(5 * time.Second)
		if !ready {
			s.Shutdown()
		}
		return ready
	})
}

// URL lists every node, as nats.Connect takes them.
func (n *NATS) URL() string {
	var urls []string
	for _, opts := range n.options {
		urls = append(urls, fmt.Sprintf("nats://%s:%d", opts.Host, opts.Port))
	}
	return strings.Join(urls, ",")
}

// Connect opens a connection that reconnects quickly and for ever.
func (n *NATS) Connect(t testing.TB, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(n.URL(), append([]nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.Timeout(10 * time.Second),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nc.Close)
	return nc
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Eventually waits for a condition, long enough for a loaded machine.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for giveUp := time.Now().Add(90 * time.Second); !holds(); <-ticker.C {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
