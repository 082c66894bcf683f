package state

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const activeKey = "active"

func deltaKey(id messages.OperationID, n int) string {
	return "result." + string(id) + "." + strconv.Itoa(n)
}

// Slot is the one place for an operation to be active in.
type Slot struct {
	// ID is empty while the slot is free.
	ID       messages.OperationID
	revision uint64
}

// Active reads the slot.
func (l *State) Active(ctx context.Context) (Slot, error) {
	entry, err := l.ops.Get(ctx, activeKey)
	return Slot{ID: messages.OperationID(entry.Value), revision: entry.Revision}, err
}

// Record reads an operation's record and its revision.
func (l *State) Record(ctx context.Context, id messages.OperationID) (messages.Operation, uint64, error) {
	entry, err := l.ops.Get(ctx, messages.OperationKey(id))
	if err != nil {
		return messages.Operation{}, 0, err
	}
	op, err := record.Decode(id, entry.Value)
	return op, entry.Revision, err
}

// OperationIDs lists the operations that are kept, oldest first.
func (l *State) OperationIDs(ctx context.Context) ([]messages.OperationID, error) {
	keys, err := l.ops.Keys(ctx, "op.*")
	ids := make([]messages.OperationID, len(keys))
	for i, key := range keys {
		ids[i] = messages.OperationID(strings.TrimPrefix(key, "op."))
	}
	return ids, err
}

// Create writes a new record and fills the free slot, with any other writes,
// all or none. It gives kv.ErrConflict if one of those keys has changed or the term is over.
func (l *State) Create(ctx context.Context, term Term, free Slot, op messages.Operation, also ...kv.Write) error {
	value, err := codec.JSON(op)
	if err != nil {
		return err
	}
	_, err = l.ops.Commit(ctx, append(also,
		kv.Write{Key: messages.OperationKey(op.ID), Value: value, If: &kv.Check{Key: coordinatorKey, Revision: term.revision}},
		kv.Update(activeKey, []byte(op.ID), free.revision),
	)...)
	if errors.Is(err, kv.ErrConflict) {
		if _, _, readErr := l.Record(ctx, op.ID); !errors.Is(readErr, store.CodeNotFound) {
			return readErr // nil if an earlier attempt landed
		}
	}
	return err
}

// Advance replaces the active operation's record at revision, together with
// its new deltas. A terminal record frees the slot in the same write.
func (l *State) Advance(ctx context.Context, slot Slot, revision uint64, next record.Packed) (uint64, error) {
	var writes []kv.Write
	first := next.Record.Fold.Deltas - len(next.Deltas)
	for i, delta := range next.Deltas {
		value, err := codec.Seal(formatVersion, delta)
		if err != nil {
			return 0, err
		}
		writes = append(writes, kv.Write{Key: deltaKey(slot.ID, first+i), Value: value})
	}
	if next.Record.State.Terminal() {
		writes = append(writes, kv.Update(activeKey, nil, slot.revision))
	}
	return l.ops.Commit(ctx, append(writes, kv.Update(messages.OperationKey(slot.ID), next.JSON, revision))...)
}

// Vacate frees a slot whose operation has no record that could still end.
func (l *State) Vacate(ctx context.Context, slot Slot) error {
	_, err := l.ops.Commit(ctx, kv.Update(activeKey, nil, slot.revision))
	return err
}

// Results reads the results that op counts, oldest first, leaving out the
// deltas before from. It reads no delta that was written after op.
func (l *State) Results(ctx context.Context, op messages.Operation, from int, visit func(messages.BucketStatus)) error {
	for n := from; n < op.Fold.Deltas; n++ {
		delta, _, err := read[[]messages.BucketStatus](ctx, l.ops, deltaKey(op.ID, n))
		if err != nil {
			return fmt.Errorf("read the results: %w", err)
		}
		if delta == nil {
			return store.Errorf(store.CodeDamaged, "the results in %s are missing", deltaKey(op.ID, n))
		}
		for _, result := range *delta {
			visit(result)
		}
	}
	for _, result := range op.Recent {
		visit(result)
	}
	return nil
}
