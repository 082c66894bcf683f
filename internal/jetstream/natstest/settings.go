package natstest

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

// Limited is a tweak that puts every client into one account. Its arguments are in the syntax of
// NATS's configuration: the account's settings, and the server's JetStream limits.
func Limited(t testing.TB, account, serverLimits string) func(*server.Options) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "nats.conf")
	config := "jetstream {limits {" + serverLimits + "}}\nno_auth_user: tamp\n" +
		"accounts {TAMP {users: [{user: tamp, password: tamp}]\n" + account + "\n}}\n"
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(opts *server.Options) {
		parsed, err := server.ProcessConfigFile(path)
		if err != nil {
			t.Fatal(err)
		}
		opts.Accounts = parsed.Accounts
		opts.Users = parsed.Users
		opts.NoAuthUser = parsed.NoAuthUser
		opts.JetStreamLimits = parsed.JetStreamLimits
	}
}

// Leaf starts a hub without JetStream, and gives its leaf node, which has a JetStream of its own.
func Leaf(t testing.TB, tweaks ...func(*server.Options)) *NATS {
	t.Helper()
	var hubOptions *server.Options
	hub := Single(t, func(opts *server.Options) {
		opts.ServerName = "hub"
		opts.JetStream = false
		// The server does not tell which port it chose for leaf nodes, so one is chosen here.
		free := listen(t)
		_, port, _ := net.SplitHostPort(free.Addr().String())
		_ = free.Close()
		opts.LeafNode.Host = "127.0.0.1"
		opts.LeafNode.Port, _ = strconv.Atoi(port)
		hubOptions = opts
	})
	address := net.JoinHostPort(hubOptions.LeafNode.Host, strconv.Itoa(hubOptions.LeafNode.Port))
	leaf := Single(t, append(tweaks, func(opts *server.Options) {
		remote := &server.RemoteLeafOpts{URLs: []*url.URL{{Scheme: "nats-leaf", Host: address}}}
		opts.LeafNode.Remotes = []*server.RemoteLeafOpts{remote}
	})...)
	Eventually(t, "the leaf node to reach its hub", func() bool { return hub.Nodes[0].NumLeafNodes() == 1 })
	return leaf
}

// AsVersion returns the URL of a relay to the first node, whose greeting names another version.
// Its clients must close before the test ends.
func (n *NATS) AsVersion(t testing.TB, version string) string {
	t.Helper()
	var relays sync.WaitGroup
	t.Cleanup(relays.Wait)
	listener := listen(t)
	address := n.Nodes[0].Addr().String()
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { relay(client, address, version) })
		}
	})
	return "nats://" + listener.Addr().String()
}

// relay copies traffic between a client and a node, and replaces the version in the node's
// greeting.
func relay(client net.Conn, address, version string) {
	defer func() { _ = client.Close() }()
	node, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(node, client)
		_ = node.Close()
	}()
	// The server repeats its greeting after the login, so every line is looked at.
	lines := bufio.NewReader(node)
	for {
		line, err := lines.ReadBytes('\n')
		if bytes.HasPrefix(line, []byte("INFO ")) {
			line = bytes.Replace(line, []byte(server.VERSION), []byte(version), 1)
		}
		if _, errWrite := client.Write(line); err != nil || errWrite != nil {
			return
		}
	}
}
