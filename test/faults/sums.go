//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
)

var sumOptions = map[string]string{
	"merge-engine": "aggregation", "fields.default-aggregate-function": "sum", "changelog-producer": "lookup", "commit.interval": "1s",
}

// sum is a value of the aggregation table. Each row adds 1 to Rows and a random amount to Total,
// so that a lost row and a repeated one do not cancel out.
type sum struct {
	Rows  int64 `json:"rows"`
	Total int64 `json:"total"`
}

func (s sum) plus(other sum) sum { return sum{Rows: s.Rows + other.Rows, Total: s.Total + other.Total} }

// counter is one key of the aggregation table.
type counter struct {
	key          string
	acknowledged sum
	// uncertain is a row whose write failed, and which may or may not count.
	uncertain sum
}

// sumTable is an aggregation table under load, in which every acknowledged row must count exactly once.
type sumTable struct {
	*table
	// counters belongs to the goroutine of addRows until the load has ended.
	counters []*counter
}

func (t *sumTable) load(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { t.followUntilCancelled(ctx) })
	running.Go(func() { t.addRows(ctx) })
}

// addRows adds to a few counters until ctx ends. After a failed write it goes on with new ones, so
// that each counter has at most two right values.
func (t *sumTable) addRows(ctx context.Context) {
	active := t.newCounters()
	for wait.Sleep(ctx, 100*time.Millisecond) == nil {
		added := sum{Rows: 1, Total: 1 + rand.Int64N(1_000_000)}
		value, _ := json.Marshal(added) // Two integers always have an encoding.
		var rows []messages.Row
		for _, c := range active {
			rows = append(rows, messages.Row{Key: c.key, Value: value})
		}
		_, err := t.Write(ctx, rows...)
		for _, c := range active {
			if err == nil {
				c.acknowledged = c.acknowledged.plus(added)
			} else {
				c.uncertain = added
			}
		}
		if err != nil {
			active = t.newCounters()
		}
	}
}

// newCounters returns enough unused counters to reach both buckets.
func (t *sumTable) newCounters() []*counter {
	first := len(t.counters)
	for range 8 {
		t.counters = append(t.counters, &counter{key: fmt.Sprint("counter/", len(t.counters))})
	}
	return t.counters[first:]
}

// check verifies every sum, and that the changelog gives the same rows as a scan.
func (t *sumTable) check(ctx context.Context) error {
	content, err := t.scanAndReplay(ctx)
	if err != nil {
		return err
	}
	var rows int64
	for _, c := range t.counters {
		var got sum
		if value, found := content[c.key]; found {
			if err := json.Unmarshal([]byte(value), &got); err != nil {
				return fmt.Errorf("the value of %s: %w", c.key, err)
			}
		}
		if got != c.acknowledged && got != c.acknowledged.plus(c.uncertain) {
			t.reportLoss("%s is %+v, want %+v with or without %+v", c.key, got, c.acknowledged, c.uncertain)
		}
		rows += c.acknowledged.Rows
	}
	log.Printf("%s: %d rows added to %d sums", t.name(), rows, len(t.counters))
	t.checked.Add(rows)
	return nil
}
