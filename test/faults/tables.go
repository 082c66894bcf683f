//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const registers, clients = 4, 3

// table is a hosted table under load. It has keys that are written once, and a few
// registers that several clients read and write at the same time.
type table struct {
	*client.Table
	*totals
	began time.Time

	mu      sync.Mutex
	history []porcupine.Operation

	// These belong to the goroutines of writeUniqueKeys and follow until the load has ended.
	written  []string
	replica  map[string]string
	position string
}

func (c *cluster) createTables(ctx context.Context) (all []*table, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for name, options := range map[string]map[string]string{
		"looked-up": {"changelog-producer": "lookup", "deletion-vectors.enabled": "true", "commit.interval": "1s"},
		"full":      {"changelog-producer": "full-compaction", "commit.interval": "2s"},
	} {
		req := messages.CreateTableRequest{TableName: messages.TableName{Database: "hosted", Table: name}, Buckets: 2, Options: options}
		t := &table{totals: c.totals, began: time.Now(), replica: map[string]string{}}
		for err = store.CodeUnavailable; errors.Is(err, store.CodeUnavailable) && wait.Sleep(ctx, 100*time.Millisecond) == nil; {
			_, err = c.client.CreateTable(ctx, req)
		}
		if err == nil {
			t.Table, err = c.client.Table(ctx, req.TableName)
		}
		all = append(all, t)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// load starts the writers and readers of the table, which run until ctx ends.
func (t *table) load(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { t.writeUniqueKeys(ctx) })
	running.Go(func() {
		for wait.Sleep(ctx, 100*time.Millisecond) == nil {
			if err := t.follow(ctx, true); ctx.Err() == nil && !errors.Is(err, store.CodeUnavailable) {
				t.reportLoss("the changelog ended with %v, want it to go on or be unavailable", err)
			}
		}
	})
	for id := range clients {
		running.Go(func() { t.useRegisters(ctx, id) })
	}
}

// writeUniqueKeys writes new keys until ctx ends, and records those that were
// acknowledged.
func (t *table) writeUniqueKeys(ctx context.Context) {
	for batch := 0; wait.Sleep(ctx, 200*time.Millisecond) == nil; batch++ {
		rows := make([]messages.Row, 10)
		for i := range rows {
			rows[i] = messages.Row{Key: fmt.Sprint("once/", batch, "/", i), Value: []byte("1")}
		}
		if _, err := t.Write(ctx, rows...); err == nil {
			for _, r := range rows {
				t.written = append(t.written, r.Key)
			}
		}
	}
}

// registerAccess is a read of a register or, with a value, a write.
type registerAccess struct{ key, value string }

// useRegisters reads and writes random registers as one client, and records each call for
// the check of linearizability.
func (t *table) useRegisters(ctx context.Context, id int) {
	for n := 0; wait.Sleep(ctx, 100*time.Millisecond) == nil; n++ {
		in := registerAccess{key: fmt.Sprint("register/", rand.IntN(registers))}
		op := porcupine.Operation{ClientId: id, Call: int64(time.Since(t.began))}
		var err error
		if rand.IntN(2) == 0 {
			in.value = fmt.Sprint(1 + n*clients + id)
			_, err = t.Write(ctx, messages.Row{Key: in.key, Value: []byte(in.value)})
		} else {
			var value []byte
			value, _, err = t.Get(ctx, "", in.key)
			op.Output = string(value)
		}
		op.Input = in
		op.Return = int64(time.Since(t.began))
		if err != nil {
			op.Return = math.MaxInt64 // A write that failed may still take effect at any time.
		}
		if errors.Is(err, store.CodeDamaged) {
			t.reportLoss("a call gave %v, want no damage", err)
		}
		if err == nil || in.value != "" {
			t.mu.Lock()
			t.history = append(t.history, op)
			t.mu.Unlock()
		}
	}
}

// registerModel tells porcupine that a read must return the latest write of its key.
var registerModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(registerAccess).key
			byKey[key] = append(byKey[key], op)
		}
		for _, part := range byKey {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		if in := input.(registerAccess); in.value != "" {
			return true, in.value
		}
		return output == state, state
	},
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

// check verifies that the table has every acknowledged key, that the changelog gives the
// same rows as a scan, and that the history of the registers is linearizable.
func (t *table) check(ctx context.Context) error {
	if _, err := t.Commit(ctx, "", messages.FullRound); err != nil {
		return err
	}
	content := map[string]string{}
	for each, err := range t.Scan(ctx, client.ScanOptions{}) {
		if err != nil {
			return err
		}
		content[each.Key] = string(each.Value)
	}
	for _, key := range t.written {
		if content[key] == "" {
			t.reportLoss("the acknowledged key %s is missing", key)
		}
	}
	if err := t.follow(ctx, false); err != nil {
		return err
	}
	if !maps.Equal(t.replica, content) {
		t.reportLoss("the changelog gives %d rows, want exactly the table's %d", len(t.replica), len(content))
	}
	log.Printf("%s: %d keys written once, %d reads and writes of registers", t.Definition().TableName, len(t.written), len(t.history))
	t.checked.Add(int64(len(t.written) + len(t.history)))
	switch porcupine.CheckOperationsTimeout(registerModel, t.history, time.Minute) {
	case porcupine.Illegal:
		t.reportLoss("the reads of %s are not linearizable", t.Definition().TableName)
	case porcupine.Unknown:
		return errors.New("the history is too hard to check")
	case porcupine.Ok:
	}
	return nil
}
