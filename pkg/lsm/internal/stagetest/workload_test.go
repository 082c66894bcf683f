package stagetest

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
)

// slots is the number of places for keys. Each has an ordinary key, and one for single deletes.
const slots = 240

func key(slot int) []byte { return fmt.Appendf(nil, "%04d", slot) }

// singleKeys holds a slot's keys for single deletes.
func singleKeys(slot int) span {
	return span{fmt.Appendf(nil, "%04d-s", slot), fmt.Appendf(nil, "%04d-t", slot)}
}

// workload makes every kind of write that an owner's format allows. Its writes depend only on
// its seeds and on the content of the store.
type workload struct {
	owner     owner
	db        db
	random    *rand.Rand
	snapshots []io.Closer
	// The writes go to the slots from first on, of which there are width.
	first, width int
}

// run makes n steps. A seed must not be used twice for one store.
func (w *workload) run(seed uint64, n int) error {
	w.random = rand.New(rand.NewPCG(seed, 0))
	for i := range n {
		// Writes to a part of the keys leave the other tables as they are.
		if i%100 == 0 {
			w.width = []int{slots / 12, slots / 4, slots}[w.random.IntN(3)]
			w.first = w.random.IntN(slots - w.width + 1)
		}
		if err := w.step(); err != nil {
			return err
		}
	}
	return nil
}

func (w *workload) step() error {
	slot := w.first + w.random.IntN(w.width)
	s := span{key(slot), key(slot + 1 + w.random.IntN(16))}
	switch n := w.random.IntN(1000); {
	case n < 400:
		return w.db.write(write{kind: set, key: s.start, value: w.value()})
	case n < 480:
		return w.db.write(write{kind: merge, key: s.start, value: w.value()})
	case n < 620:
		return w.delete(s.start)
	case n < 950:
		return w.setOrDeleteOnce(slot)
	case n < 960:
		return w.db.write(write{kind: rangeDelete, key: s.start, end: s.end})
	case n < 970 && w.owner.Format >= formatRangeKeys:
		kind := []writeKind{rangeKeySet, rangeKeySet, rangeKeyUnset, rangeKeyDelete}[w.random.IntN(4)]
		return w.db.write(write{kind: kind, key: s.start, end: s.end, suffix: w.suffix(), value: w.value()})
	case n < 980:
		return w.takeOrReleaseSnapshot()
	case n < 988:
		return w.db.ingest(w.table(slot), nil)
	case n < 990 && w.owner.Format >= formatExcise:
		return w.excise(slot)
	case n < 999:
		return w.db.Flush()
	}
	return w.db.compact(s)
}

// value returns a value that compresses to about half. A few are large enough for a blob file.
func (w *workload) value() []byte {
	size := w.random.IntN(160)
	if w.random.IntN(40) == 0 {
		size += blobValueSize
	}
	value := make([]byte, size)
	for i := range size / 2 {
		value[i] = byte(w.random.Uint32())
	}
	return value
}

func (w *workload) suffix() []byte {
	return [][]byte{nil, []byte("@1"), []byte("@2")}[w.random.IntN(3)]
}

func (w *workload) delete(key []byte) error {
	if w.owner.Format >= formatSizedDeletes && w.random.IntN(2) == 0 {
		return w.db.write(write{kind: sizedDelete, key: key, value: w.value()})
	}
	return w.db.write(write{kind: plainDelete, key: key})
}

// setOrDeleteOnce keeps the contract of a single delete: a key is set only while it is absent. It
// asks the store, because a kill may have lost the last writes.
func (w *workload) setOrDeleteOnce(slot int) error {
	keys := singleKeys(slot)
	present, err := w.db.firstIn(keys)
	switch {
	case err != nil:
		return err
	case present == nil && w.owner.Format < formatSetWithDelete:
		// Without SETWITHDEL, Pebble itself may bring back an old value of a key that is used again.
		return w.db.write(write{kind: set, key: fmt.Appendf(keys.start, "%x", w.random.Uint64()), value: w.value()})
	case present == nil:
		return w.db.write(write{kind: set, key: keys.start, value: w.value()})
	case w.random.IntN(2) == 0:
		return w.delete(present)
	}
	return w.db.write(write{kind: singleDelete, key: present})
}

// singleDeleteAll deletes every key that allows a single delete. That uncovers an older value whose
// tombstone has been lost.
func (w *workload) singleDeleteAll() error {
	for slot := range slots {
		present, err := w.db.firstIn(singleKeys(slot))
		if present != nil {
			err = errors.Join(err, w.db.write(write{kind: singleDelete, key: present}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tableSlots is the most slots that an ingested table spans.
const tableSlots = 24

// table returns the writes of a table to ingest, which starts at the slot.
func (w *workload) table(slot int) (writes []write) {
	end := slot + 1 + w.random.IntN(tableSlots)
	for i := slot; i < end; i += 1 + w.random.IntN(2) {
		kind := []writeKind{set, set, set, merge, plainDelete}[w.random.IntN(5)]
		writes = append(writes, write{kind: kind, key: key(i), value: w.value()})
	}
	if w.random.IntN(3) == 0 {
		writes = append(writes, write{kind: rangeDelete, key: key(slot), end: key(end)})
	}
	if w.random.IntN(3) == 0 && w.owner.Format >= formatRangeKeys {
		writes = append(writes, write{kind: rangeKeySet, key: key(slot), end: key(end), suffix: w.suffix(), value: w.value()})
	}
	return writes
}

func (w *workload) excise(slot int) error {
	return w.db.ingest(w.table(slot), &span{key(slot), key(slot + tableSlots)})
}

func (w *workload) takeOrReleaseSnapshot() error {
	if len(w.snapshots) <= w.random.IntN(3) {
		w.snapshots = append(w.snapshots, w.db.snapshot())
		return nil
	}
	oldest := w.snapshots[0]
	w.snapshots = w.snapshots[1:]
	return oldest.Close()
}

// close closes the snapshots and the store.
func (w *workload) close() (err error) {
	for _, snapshot := range w.snapshots {
		err = errors.Join(err, snapshot.Close())
	}
	return errors.Join(err, w.db.Close())
}
