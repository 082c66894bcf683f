package sampler

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/sst"
	"github.com/tamp/tamp/pkg/store"
)

// sampledWrites is the most writes that are kept of the logs.
const sampledWrites = 1 << 15

// logSample is what the unflushed logs hold.
type logSample struct {
	logs map[string]pebbledir.Log
	keys []*sampledKey
}

// readLogs samples the logs' writes, and marks all sampled keys that a later write replaces.
// It takes as much of a log as can be read, since the owner may be writing or deleting it.
func (s *sampler) readLogs(ctx context.Context, paths []string) (logSample, error) {
	var size int64
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	// Live holds the sampled keys that no write has replaced so far.
	live := make(map[string][]*sampledKey, len(s.keys))
	for _, k := range s.keys {
		live[string(k.key)] = append(live[string(k.key)], k)
	}
	found := logSample{logs: map[string]pebbledir.Log{}}
	writes := newPicker(max(float64(size)/sampledWrites, compactor.TrailerSize), 0)
	var deletes []sst.RangeDelete
	var position uint64
	visit := func(w pebbledir.Write) {
		position++
		if w.End != nil {
			deletes = append(deletes, sst.RangeDelete{Start: bytes.Clone(w.Key), End: bytes.Clone(w.End), Seq: position})
		} else if older := live[string(w.Key)]; len(older) > 0 && !w.KeepsOlder {
			for _, k := range older {
				k.dead.Store(true)
			}
			delete(live, string(w.Key))
		}
		if points := writes.pass(float64(len(w.Key) + len(w.End) + w.ValueLen + compactor.TrailerSize)); points > 0 {
			k := &sampledKey{key: bytes.Clone(w.Key), seq: position, size: points * writes.interval}
			k.dead.Store(w.Tombstone || w.End != nil)
			found.keys = append(found.keys, k)
			live[string(w.Key)] = append(live[string(w.Key)], k)
		}
	}
	var used float64
	for _, path := range paths {
		log, err := pebbledir.ReadLog(ctx, path, visit)
		switch {
		case ctx.Err() != nil:
			return logSample{}, ctx.Err()
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, store.CodeDamaged):
			s.missing.Add(1)
		case err != nil:
			return logSample{}, err
		}
		found.logs[path] = log
		used += float64(log.Used)
	}
	// The sizes so far are those in a table. A log's own framing differs a little.
	for _, k := range found.keys {
		k.size *= used / writes.position
	}
	sortKeys(found.keys)
	markRangeDeletedByLog(s.keys, deletes)
	markRangeDeletedByLog(found.keys, deletes)
	return found, nil
}

// markRangeDeletedByLog marks those of the sorted keys that the logs' range deletes cover. The
// newest delete over a key decides, so each key is visited once however much the ranges overlap.
func markRangeDeletedByLog(keys []*sampledKey, deletes []sst.RangeDelete) {
	// Following next from an index leads to the first key from there that is not decided yet.
	next := make([]int, len(keys)+1)
	for i := range next {
		next[i] = i
	}
	undecided := func(i int) int {
		for ; next[i] != i; i = next[i] {
			next[i] = next[next[i]]
		}
		return i
	}
	for _, d := range slices.Backward(deletes) {
		end := firstFrom(keys, d.End)
		for i := undecided(firstFrom(keys, d.Start)); i < end; i = undecided(i) {
			if keys[i].table != nil || d.Seq > keys[i].seq {
				keys[i].dead.Store(true)
			}
			next[i] = i + 1
		}
	}
}
