package sampler

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/tamp/tamp/pkg/lsm/internal/sst"
)

// keysUnder returns the sampled keys within a table's bounds.
func (s *sampler) keysUnder(t *table) []*sampledKey {
	bounds := t.entry.Points
	if bounds == nil {
		return nil
	}
	end := bounds.Largest.User
	if !bounds.Largest.Excluded() {
		end = append(bytes.Clone(end), 0)
	}
	keys := s.keys[:firstFrom(s.keys, end)]
	return keys[firstFrom(keys, bounds.Smallest.User):]
}

// mayReplace reports whether t could hold a newer version of a key that is not yet known to be dead.
func (t *table) mayReplace(k *sampledKey) bool {
	return k.table != t && t.entry.Level <= k.table.entry.Level && t.entry.NewestSeq > k.seq && !k.dead.Load()
}

// tablesAboveKeys lists the tables that may replace a sampled key, from the top level down.
func (s *sampler) tablesAboveKeys() []*table {
	return slices.DeleteFunc(slices.Clone(s.tables), func(t *table) bool { return !slices.ContainsFunc(s.keysUnder(t), t.mayReplace) })
}

// markReplaced marks the sampled keys of which t holds a newer version, or a newer range delete.
func (s *sampler) markReplaced(ctx context.Context, t *table, file *sst.Table) error {
	keys := s.keysUnder(t)
	deletes, err := file.RangeDeletes()
	if err != nil {
		return err
	}
	markRangeDeleted(keys, deletes)
	points, err := file.Points()
	if err != nil {
		return err
	}
	for _, k := range keys {
		if !t.mayReplace(k) || ctx.Err() != nil {
			continue
		}
		if seq, found := points.NewestReplacing(k.key); found && seq > k.seq {
			k.dead.Store(true)
		}
	}
	return errors.Join(points.Close(), ctx.Err())
}

// markRangeDeleted marks those of the sorted keys that one table's range deletes cover.
func markRangeDeleted(keys []*sampledKey, deletes []sst.RangeDelete) {
	for _, d := range deletes {
		for _, k := range keys[firstFrom(keys, d.Start):firstFrom(keys, d.End)] {
			if d.Seq > k.seq {
				k.dead.Store(true)
			}
		}
	}
}
