package console

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// maxAnswers limits the cache's entries, which are cached answers and running queries.
const maxAnswers = 128

// answer is an HTTP reply, and how long it stays good.
type answer struct {
	status int
	body   []byte
	keep   time.Duration
}

// cache shares answers between viewers, so that any number of them load the cluster no
// more than one does.
type cache struct {
	mu      sync.Mutex
	entries map[string]*entry
}

// entry is a running query, or its answer once ready is closed.
type entry struct {
	answer
	ready chan struct{}
	// expires is zero until ready is closed.
	expires time.Time
}

// get returns the answer for key, and waits for it if necessary. Cancelling ctx ends only
// this wait, and the query goes on for other viewers.
func (c *cache) get(ctx context.Context, key string, ask func() answer) answer {
	e := c.join(key, ask)
	if e == nil {
		return errorAnswer(http.StatusServiceUnavailable, store.CodeBusy, "the console has too many questions under way; ask again")
	}
	select {
	case <-e.ready:
		return e.answer
	case <-ctx.Done():
		return errorAnswer(http.StatusServiceUnavailable, store.CodeCancelled, "the request ended before its answer came")
	}
}

// join returns the entry for key. If that is missing or has expired, it starts ask in a
// new goroutine. It returns nil if the cache is full of running queries.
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

// evict drops the answer that expires first. It returns false if every query is still
// running.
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
