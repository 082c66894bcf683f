package client

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// Get returns a key's value. It sees every write that was acknowledged before it.
func (t *Table) Get(ctx context.Context, partition, key string) (value json.RawMessage, found bool, err error) {
	stored, err := t.storedKey(key)
	if err == nil {
		value, err = t.get(ctx, partition, stored)
	}
	return value, value != nil, err
}

// GetRows returns a row for each key, in the order of the keys. The row of a key that the table lacks
// has no Value. Each key is read as by Get, and not all at one moment. An error ends the sequence.
func (t *Table) GetRows(ctx context.Context, partition string, keys ...string) iter.Seq2[messages.Row, error] {
	return func(yield func(messages.Row, error) bool) {
		for some := range slices.Chunk(keys, maxParallelBuckets) {
			rows := make([]*messages.Row, len(some))
			for i, key := range some {
				rows[i] = &messages.Row{Key: key, Partition: partition}
			}
			if err := inParallel(ctx, rows, t.fill); err != nil {
				yield(messages.Row{}, err)
				return
			}
			for _, r := range rows {
				if !yield(*r, nil) {
					return
				}
			}
		}
	}
}

// fill reads the value of a row's key, and spells that key as a scan does.
func (t *Table) fill(ctx context.Context, r *messages.Row) error {
	stored, err := t.storedKey(r.Key)
	if err != nil {
		return err
	}
	if r.Key, err = t.definition.Load().Schema.KeyText(stored); err != nil {
		return err
	}
	r.Value, err = t.get(ctx, r.Partition, stored)
	return err
}

// storedKey checks a key's text, and returns the key as the table stores it.
func (t *Table) storedKey(key string) ([]byte, error) {
	stored, err := t.definition.Load().Schema.EncodeKey(key)
	if key == "" || len(stored) > row.MaxKeySize {
		return nil, store.Errorf(store.CodeInvalid, "a key has 1 to %d bytes", row.MaxKeySize)
	}
	return stored, err
}

// get returns the value of a stored key, or nil if the table lacks it.
func (t *Table) get(ctx context.Context, partition string, key []byte) (json.RawMessage, error) {
	if exists, err := t.hasPartition(ctx, partition); !exists {
		return nil, err
	}
	answer, err := t.ask(ctx, t.bucketOf(partition, key), catalog.Query{Verb: catalog.Get, Key: key})
	if errors.Is(err, catalog.ErrPartitionDropped) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	rows, err := answer.Rows.Rows(nil)
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0].Value, nil
}
