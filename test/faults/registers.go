//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const registers, clients = 4, 3

// registerTable is a hosted table under load. It has keys that are written once, and a few
// registers that several clients read and write at the same time.
type registerTable struct {
	*table
	began time.Time

	mu      sync.Mutex
	history []porcupine.Operation

	// written belongs to the goroutine of writeUniqueKeys until the load has ended.
	written []string
}

func (t *registerTable) load(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { t.writeUniqueKeys(ctx) })
	running.Go(func() { t.followUntilCancelled(ctx) })
	for id := range clients {
		running.Go(func() { t.useRegisters(ctx, id) })
	}
}

// writeUniqueKeys writes new keys until ctx ends, and records those that were
// acknowledged.
func (t *registerTable) writeUniqueKeys(ctx context.Context) {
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
func (t *registerTable) useRegisters(ctx context.Context, id int) {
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

// check verifies that the table has every acknowledged key, that the changelog gives the
// same rows as a scan, and that the history of the registers is linearizable.
func (t *registerTable) check(ctx context.Context) error {
	content, err := t.scanAndReplay(ctx)
	if err != nil {
		return err
	}
	for _, key := range t.written {
		if content[key] == "" {
			t.reportLoss("the acknowledged key %s is missing", key)
		}
	}
	log.Printf("%s: %d keys written once, %d reads and writes of registers", t.name(), len(t.written), len(t.history))
	t.checked.Add(int64(len(t.written) + len(t.history)))
	switch porcupine.CheckOperationsTimeout(registerModel, t.history, time.Minute) {
	case porcupine.Illegal:
		t.reportLoss("the reads of %s are not linearizable", t.name())
	case porcupine.Unknown:
		return errors.New("the history is too hard to check")
	case porcupine.Ok:
	}
	return nil
}
