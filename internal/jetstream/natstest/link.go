package natstest

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// Link is one client's network connection to NATS, which a test can break.
type Link struct {
	mu      sync.Mutex
	changed *sync.Cond
	cut     bool
	frozen  bool
	deaf    bool
	conns   []net.Conn
}

// NewLink makes a working link.
func NewLink() *Link {
	l := &Link{}
	l.changed = sync.NewCond(&l.mu)
	return l
}

// Option makes a connection use the link.
func (l *Link) Option() nats.Option { return nats.SetCustomDialer(l) }

// Cut closes the connection and refuses new ones, until Heal.
func (l *Link) Cut() {
	l.set(true, false)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.conns = nil
	l.deaf = false
}

// Deafen drops everything that the server sends, until Cut.
func (l *Link) Deafen() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deaf = true
}

// Freeze holds all traffic back while the server sees an open connection. It
// arrives, late, after Heal.
func (l *Link) Freeze() { l.set(false, true) }

// Heal makes the link work again.
func (l *Link) Heal() { l.set(false, false) }

func (l *Link) set(cut, frozen bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = cut
	l.frozen = frozen
	l.changed.Broadcast()
}

// Dial implements nats.CustomDialer.
func (l *Link) Dial(network, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut {
		return nil, errors.New("the link is cut")
	}
	far, err := net.DialTimeout(network, address, 5*time.Second)
	if err != nil {
		return nil, err
	}
	client, near := net.Pipe()
	l.conns = append(l.conns, far, near)
	go l.forward(near, far, false)
	go l.forward(far, near, true)
	return client, nil
}

// forward copies data in one direction. It buffers as a network does, so that a freeze does not
// block the sender.
func (l *Link) forward(from, to net.Conn, inbound bool) {
	inFlight := make(chan []byte, 1<<14)
	go func() {
		defer close(inFlight)
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- append([]byte(nil), buffer[:n]...)
		}
	}()
	for data := range inFlight {
		l.mu.Lock()
		for l.frozen {
			l.changed.Wait()
		}
		lost := inbound && l.deaf
		l.mu.Unlock()
		if !lost {
			_, _ = to.Write(data) // a closed end stops the reader
		}
	}
	_ = from.Close()
	_ = to.Close()
}
