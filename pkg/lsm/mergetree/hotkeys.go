package mergetree

import (
	"bytes"
	"slices"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/merge"
)

// minRemembered is how many buffered rows a read must have combined for it to remember the result.
const minRemembered = 8

// getCombined is get for the engines that combine fields. It remembers the record of a key with many
// buffered rows, so that reads apply each of those only once.
func (v *View) getCombined(held *version, key []byte) ([]byte, bool, error) {
	var stored *merge.Record
	var rows []merge.Record
	if remembered, ok := held.remembered.Load(string(key)); ok {
		// If this view lacks the last row of that record, it is older than the read that remembered it.
		record := remembered.(*merge.Record)
		if rows = v.bufferedRows(key, record.Sequence); len(rows) > 0 {
			stored = record
			rows = rows[1:]
		}
	}
	if stored == nil {
		rows = v.bufferedRows(key, 0)
	}
	for i := 0; i < len(held.Runs) && stored == nil; i++ {
		found, err := held.find(nil, held.Runs[i].Find(key), key)
		if err != nil {
			return nil, false, err
		}
		if found != nil {
			stored = &found[0]
		}
	}
	merger := merge.New(v.options)
	if len(rows) > 0 {
		count := len(rows)
		size := int64(0)
		for i := range rows {
			size += sizeOf(&rows[i])
		}
		stored = merger.Combine(stored, rows).Result
		// A record that is larger than its rows is quick to make again, and could use much memory.
		if count >= minRemembered && int64(len(stored.Value)) <= size {
			held.remembered.Store(string(key), new(*stored))
		}
	}
	if stored == nil || stored.Kind.Retracts() {
		return nil, false, nil
	}
	return bytes.Clone(merger.Visible(stored)), true, nil
}

// bufferedRows returns a key's rows from a sequence number on, the oldest first.
func (v *View) bufferedRows(key []byte, from uint64) (rows []merge.Record) {
	for _, b := range v.buffers {
		rows = b.FindFrom(rows, key, from)
	}
	slices.Reverse(rows)
	return rows
}
