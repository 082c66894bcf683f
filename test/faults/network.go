//go:build linux

package main

import (
	"net"
	"regexp"
	"sync"
	"sync/atomic"
)

// network carries every connection between the processes, so that it can cut one off.
// Their traffic then waits, as behind a broken switch, and arrives late.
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

// A NATS node names itself at the start of a route.
var routeOrigin = regexp.MustCompile(`"name":"(nats-\d)"`)

// link gives an address at which from reaches to. With no from, any NATS node may call.
func (n *network) link(from, to, address string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	n.listeners = append(n.listeners, listener)
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", address)
			if err != nil {
				_ = near.Close()
				continue
			}
			var caller atomic.Pointer[string]
			caller.Store(&from)
			go n.carry(far, near, to, &caller, false)
			go n.carry(near, far, to, &caller, true)
		}
	}()
	return listener.Addr().String(), nil
}

func (n *network) carry(source, sink net.Conn, callee string, caller *atomic.Pointer[string], outbound bool) {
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
