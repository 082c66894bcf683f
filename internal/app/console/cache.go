package console

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// maxAnswers bounds both the answers kept and the questions under way.
const maxAnswers = 128

// answer is an HTTP reply, and how long it stays good.
type answer struct {
	status int
	body   []byte
	keep   time.Duration
}

// cache lets any number of viewers cost the cluster as much as one.
type cache struct {
	mu      sync.Mutex
	entries map[string]*entry
}

type entry struct {
	answer
	ready chan struct{}
	// expires is zero until ready is closed.
	expires time.Time
}

// get joins the question under key, or asks it. A viewer who leaves does not end it
// for the others.
func (c *cache) get(ctx context.Context, key string, ask func() answer) answer {
	e := c.join(key, ask)
	if e == nil {
		return refusal(http.StatusServiceUnavailable, store.CodeBusy, "the console has too many questions under way; ask again")
	}
	select {
	case <-e.ready:
		return e.answer
	case <-ctx.Done():
		return refusal(http.StatusServiceUnavailable, store.CodeCancelled, "the request ended before its answer came")
	}
}

func (c *cache) join(key string, ask func() answer) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, known := c.entries[key]
	if known && (e.expires.IsZero() || time.Now().Before(e.expires)) {
		return e
	}
	if !known && len(c.entries) == maxAnswers && !c.evict() {
		return nil
	}
	if c.entries == nil {
		c.entries = map[string]*entry{}
	}
	e = &entry{ready: make(chan struct{})}
	c.entries[key] = e
	go func() {
		e.answer = ask()
		c.mu.Lock()
		defer c.mu.Unlock()
		e.expires = time.Now().Add(e.keep)
		close(e.ready)
	}()
	return e
}

// evict drops the answer that expires first. It fails when all are still awaited.
func (c *cache) evict() bool {
	var first string
	for key, e := range c.entries {
		if !e.expires.IsZero() && (first == "" || e.expires.Before(c.entries[first].expires)) {
			first = key
		}
	}
	delete(c.entries, first)
	return first != ""
}
