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

// Slot is the key that names the active operation, as of one revision. There is one slot, so only
// one operation is active at a time.
type Slot struct {
	// ID is empty while the slot is free.
	ID       messages.OperationID
	revision uint64
}

// Active reads the slot.
func (s *State) Active(ctx context.Context) (Slot, error) {
	entry, err := s.ops.Get(ctx, activeKey)
	return Slot{ID: messages.OperationID(entry.Value), revision: entry.Revision}, err
}

// Record reads an operation's record and its revision.
func (s *State) Record(ctx context.Context, id messages.OperationID) (messages.Operation, uint64, error) {
	entry, err := s.ops.Get(ctx, messages.OperationKey(id))
	if err != nil {
		return messages.Operation{}, 0, err
	}
	op, err := record.Decode(id, entry.Value)
	return op, entry.Revision, err
}

// OperationIDs lists the operations that are kept, oldest first.
func (s *State) OperationIDs(ctx context.Context) ([]messages.OperationID, error) {
	keys, err := s.ops.Keys(ctx, "op.*")
	ids := make([]messages.OperationID, len(keys))
	for i, key := range keys {
		ids[i] = messages.OperationID(strings.TrimPrefix(key, "op."))
	}
	return ids, err
}

// Create writes a new record, fills the free slot and makes any other writes, in one atomic batch.
// It returns kv.ErrConflict if one of those keys has changed or the term is over.
func (s *State) Create(ctx context.Context, term Term, free Slot, op messages.Operation, also ...kv.Write) error {
	value, err := codec.JSON(op)
	if err != nil {
		return err
	}
	_, err = s.ops.Commit(ctx, append(also,
		kv.Write{
			Key:   messages.OperationKey(op.ID),
			Value: value,
			If:    &kv.Check{Key: coordinatorKey, Revision: term.revision},
		},
		kv.Update(activeKey, []byte(op.ID), free.revision),
	)...)
	if errors.Is(err, kv.ErrConflict) {
		if _, _, readErr := s.Record(ctx, op.ID); !errors.Is(readErr, store.CodeNotFound) {
			return readErr // This is nil if an earlier attempt was stored.
		}
	}
	return err
}

// Advance replaces the active operation's record at revision, together with
// its new deltas. A terminal record frees the slot in the same write.
func (s *State) Advance(ctx context.Context, slot Slot, revision uint64, next record.Packed) (uint64, error) {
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
	return s.ops.Commit(ctx, append(writes, kv.Update(messages.OperationKey(slot.ID), next.JSON, revision))...)
}

// Vacate frees the slot without writing a record. It is for an operation whose record is unreadable
// or has already ended.
func (s *State) Vacate(ctx context.Context, slot Slot) error {
	_, err := s.ops.Commit(ctx, kv.Update(activeKey, nil, slot.revision))
	return err
}

// Results reads the results that op counts, oldest first, leaving out the
// deltas before from. It reads no delta that was written after op.
func (s *State) Results(ctx context.Context, op messages.Operation, from int, visit func(messages.BucketStatus)) error {
	for n := from; n < op.Fold.Deltas; n++ {
		delta, _, err := read[[]messages.BucketStatus](ctx, s.ops, deltaKey(op.ID, n))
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
