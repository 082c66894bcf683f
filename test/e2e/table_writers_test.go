//go:build unix

package e2e

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
)

// content is a table's values by key.
type content map[string]string

func (c content) apply(r messages.Row) {
	if r.Kind.Retracts() {
		delete(c, r.Key)
	} else {
		c[r.Key] = string(r.Value)
	}
}

// mustEqual replays rows strictly: a retract must name the value that is there, and any
// other row must find none. So a row that is repeated or left out shows.
func (c content) mustEqual(t *testing.T, what string, rows iter.Seq2[messages.Row, error]) {
	t.Helper()
	got := content{}
	for r, err := range rows {
		testutil.Must(t, err)
		if old, there := got[r.Key]; there != r.Kind.Retracts() || there && old != string(r.Value) {
			t.Fatalf("in %s, %s %q %.40s does not follow %.40q", what, r.Kind, r.Key, r.Value, old)
		}
		got.apply(r)
	}
	for key, value := range c {
		if got[key] != value {
			t.Fatalf("%s has %.40q for %q, and %.40q was acknowledged", what, got[key], key, value)
		}
	}
	equal(t, "the rows of "+what, len(got), len(c))
}

// writers write to every bucket until they are stopped. Each has keys of its own.
type writers struct {
	t       *testing.T
	stop    func()
	running sync.WaitGroup
	// rounds counts the writes of those that never wait for a read.
	rounds       atomic.Int64
	acknowledged [3]content
}

func startWriters(t *testing.T, table *client.Table) *writers {
	stopCtx, stop := context.WithCancel(t.Context())
	w := &writers{t: t, stop: stop}
	t.Cleanup(w.running.Wait)
	for id := range w.acknowledged {
		w.acknowledged[id] = content{}
		w.running.Go(func() {
			ticker := time.NewTicker(100 * time.Millisecond)
			defer ticker.Stop()
			for round := 0; stopCtx.Err() == nil; round++ {
				if err := w.write(table, id, round); err != nil {
					if t.Context().Err() == nil {
						t.Errorf("writer %d, round %d: %v", id, round, err)
					}
					return
				}
				<-ticker.C
			}
		})
	}
	return w
}

// write adds a key that no later write can make up for, and updates and deletes others.
// Writer 0 then reads an update back.
func (w *writers) write(table *client.Table, id, round int) error {
	ctx := w.t.Context()
	value := fmt.Appendf(nil, `{"round":%d}`, round)
	hot := func(n int) string { return fmt.Sprintf("writer %d, hot %d", id, n%23) }
	rows := []messages.Row{
		{Key: hot(round), Value: value},
		{Key: hot(round + 5), Value: value},
		{Key: hot(round + 11), Kind: row.Delete},
		{Key: fmt.Sprintf("writer %d, round %d", id, round), Value: value},
	}
	if _, err := table.Write(ctx, rows...); err != nil {
		return err
	}
	for _, r := range rows {
		w.acknowledged[id].apply(r)
	}
	if id != 0 {
		w.rounds.Add(1)
		return nil
	}
	got, _, err := table.Get(ctx, "", hot(round))
	if err == nil && string(got) != string(value) {
		err = fmt.Errorf("read %q after %s was acknowledged", got, value)
	}
	return err
}

// advance waits for more acknowledged writes.
func (w *writers) advance() {
	w.t.Helper()
	goal := w.rounds.Load() + 12
	eventually(w.t, "more writes are acknowledged", func() bool { return w.rounds.Load() >= goal })
}

// stopInto lets the writes under way finish, and adds all that were acknowledged to c.
func (w *writers) stopInto(c content) {
	w.stop()
	w.running.Wait()
	for _, each := range w.acknowledged {
		maps.Copy(c, each)
	}
}
