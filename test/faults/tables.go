//go:build linux

package main

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// workload is a hosted table with its writers and readers.
type workload interface {
	name() messages.TableName
	// load starts the writers and readers, which run until ctx ends.
	load(ctx context.Context, running *sync.WaitGroup)
	// check reports a loss for whatever the table has got wrong. The load must have ended.
	check(ctx context.Context) error
}

// table is a hosted table, and the copy of it that its changelog gives.
type table struct {
	*client.Table
	*totals

	// These belong to the goroutine of follow until the load has ended.
	replica  map[string]string
	position string
}

func (t *table) name() messages.TableName { return t.Definition().TableName }

func (c *cluster) createTables(ctx context.Context) ([]workload, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	lookedUp, errLookedUp := c.createTable(ctx, "looked-up", map[string]string{"changelog-producer": "lookup", "deletion-vectors.enabled": "true", "commit.interval": "1s"})
	full, errFull := c.createTable(ctx, "full", map[string]string{"changelog-producer": "full-compaction", "commit.interval": "2s"})
	sums, errSums := c.createTable(ctx, "sums", sumOptions)
	all := []workload{&registerTable{table: lookedUp, began: time.Now()}, &registerTable{table: full, began: time.Now()}, &sumTable{table: sums}}
	return all, errors.Join(errLookedUp, errFull, errSums)
}

// createTable creates a table of two buckets, and waits for the services if they are still starting.
func (c *cluster) createTable(ctx context.Context, name string, options map[string]string) (_ *table, err error) {
	req := messages.CreateTableRequest{TableName: messages.TableName{Database: "hosted", Table: name}, Buckets: 2, Options: options}
	t := &table{totals: c.totals, replica: map[string]string{}}
	for err = store.CodeUnavailable; errors.Is(err, store.CodeUnavailable) && wait.Sleep(ctx, 100*time.Millisecond) == nil; {
		_, err = c.client.CreateTable(ctx, req)
	}
	if err == nil {
		t.Table, err = c.client.Table(ctx, req.TableName)
	}
	return t, err
}

// followUntilCancelled keeps t.replica current until ctx ends.
func (t *table) followUntilCancelled(ctx context.Context) {
	for wait.Sleep(ctx, 100*time.Millisecond) == nil {
		if err := t.follow(ctx, true); ctx.Err() == nil && !errors.Is(err, store.CodeUnavailable) {
			t.reportLoss("the changelog ended with %v, want it to go on or be unavailable", err)
		}
	}
}

// follow applies the changelog to t.replica, from where the last call stopped. It reports
// a loss for a change that does not follow from those before it.
func (t *table) follow(ctx context.Context, forever bool) error {
	for change, err := range t.Changelog(ctx, client.ChangelogOptions{FromStart: t.position == "", After: t.position, Follow: forever}) {
		if err != nil {
			return err
		}
		if old, exists := t.replica[change.Key]; exists != change.Kind.Retracts() || exists && old != string(change.Value) {
			t.reportLoss("%s %s=%s at %s does not follow %q", change.Kind, change.Key, change.Value, change.Position, old)
		}
		t.replica[change.Key], t.position = string(change.Value), change.Position
		if change.Kind.Retracts() {
			delete(t.replica, change.Key)
		}
		t.checked.Add(1)
	}
	return nil
}

// scanAndReplay commits the table and returns its rows. It reports a loss unless the changelog
// gives the same rows.
func (t *table) scanAndReplay(ctx context.Context) (map[string]string, error) {
	if _, err := t.Commit(ctx, "", messages.FullRound); err != nil {
		return nil, err
	}
	content := map[string]string{}
	for each, err := range t.Scan(ctx, client.ScanOptions{}) {
		if err != nil {
			return nil, err
		}
		content[each.Key] = string(each.Value)
	}
	if err := t.follow(ctx, false); err != nil {
		return nil, err
	}
	if !maps.Equal(t.replica, content) {
		t.reportLoss("the changelog gives %d rows, want exactly the table's %d", len(t.replica), len(content))
	}
	return content, nil
}
