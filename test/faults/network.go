//go:build linux

package main

import (
	"net"
	"regexp"
	"sync"
	"sync/atomic"
)

// network forwards every connection between the processes, so that it can cut a process
// off. The traffic of that process then waits, as behind a broken switch, and arrives
// late.
type network struct {
	mu        sync.Mutex
	healed    *sync.Cond
	cut       map[string]bool
	listeners []net.Listener
}

func newNetwork() *network {
	n := &network{cut: map[string]bool{}}
	n.healed = sync.NewCond(&n.mu)
	return n
}

// partition holds back all traffic of the named process until heal is called.
func (n *network) partition(name string) (heal func()) {
	set := func(cut bool) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.cut[name] = cut
		n.healed.Broadcast()
	}
	set(true)
	return func() { set(false) }
}

// routeOrigin finds the name that a NATS node sends at the start of a route.
var routeOrigin = regexp.MustCompile(`"name":"(nats-\d)"`)

// link returns a new address that forwards the connections of the process from to the
// process to, which listens on address. If from is empty, any NATS node may connect.
func (n *network) link(from, to, address string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	n.listeners = append(n.listeners, listener)
	go func() {
		for {
			accepted, err := listener.Accept()
			if err != nil {
				return
			}
			dialed, err := net.Dial("tcp", address)
			if err != nil {
				_ = accepted.Close()
				continue
			}
			var caller atomic.Pointer[string]
			caller.Store(&from)
			go n.forward(dialed, accepted, to, &caller, false)
			go n.forward(accepted, dialed, to, &caller, true)
		}
	}()
	return listener.Addr().String(), nil
}

// forward copies one direction of a connection, and pauses while either end is cut off.
func (n *network) forward(source, sink net.Conn, callee string, caller *atomic.Pointer[string], outbound bool) {
	defer func() { _, _ = source.Close(), sink.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		length, err := source.Read(buffer)
		if outbound && *caller.Load() == "" {
			if found := routeOrigin.FindSubmatch(buffer[:length]); found != nil {
				caller.Store(new(string(found[1])))
			}
		}
		n.mu.Lock()
		for n.cut[callee] || n.cut[*caller.Load()] {
			n.healed.Wait()
		}
		n.mu.Unlock()
		if _, errWrite := sink.Write(buffer[:length]); err != nil || errWrite != nil {
			return
		}
	}
}

func (n *network) close() {
	for _, listener := range n.listeners {
		_ = listener.Close()
	}
}
