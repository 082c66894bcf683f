package planner

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// In a history, "a" is an answer, "m" a ping that finds no subscriber, and "t" one that times out.
// "r" is a reconnect of the planner, "l" a new lease of the table host, and "w" a long wait.
func TestATableHostIsGoneOnlyWhenNobodySubscribesToItsPings(t *testing.T) {
	for name, c := range map[string]struct {
		history string
		gone    bool
	}{
		"a dead process":                       {"ammmmm", true},
		"a dead process and a slow NATS":       {"ammtmmmt", true},
		"short outages":                        {"ammmmammmm", false},
		"a slow or frozen process":             {"a" + strings.Repeat("t", 100), false},
		"an earlier release":                   {strings.Repeat("m", 100), false},
		"a restart of NATS":                    {"armmmmmmmm", false},
		"a death after a restart of NATS":      {"armmammmmm", true},
		"a death before a restart of NATS":     {"ammmmmrm", true},
		"a process that has come back":         {"ammmmma", false},
		"a connection that keeps breaking":     {"ammmmmammmmmammmmm", false},
		"a death long after it came back":      {"ammmmmawmmmmm", true},
		"a successor that has yet to answer":   {"ammmmmlmmmmm", false},
		"the death of a successor that served": {"ammmmmalammmmm", true},
	} {
		var l liveness
		hosts := map[string]uint64{"host": 1}
		now := time.Unix(1e9, 0)
		for _, event := range c.history {
			l.watch(hosts)
			now = now.Add(pingInterval)
			switch event {
			case 'a':
				l.record(l.beginPings()[0], nil, now)
			case 'm':
				l.record(l.beginPings()[0], nats.ErrNoResponders, now)
			case 't':
				l.record(l.beginPings()[0], context.DeadlineExceeded, now)
			case 'r':
				l.awaitAnswers()
			case 'l':
				hosts["host"]++
			case 'w':
				now = now.Add(returnGrace)
			}
		}
		if gone := len(l.watch(hosts)) == 0; gone != c.gone {
			t.Errorf("%s: gone is %v, want %v", name, gone, c.gone)
		}
	}
}
