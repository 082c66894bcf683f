package pebbledir

import "encoding/binary"

// Write is one write in a log or a table. Its keys are valid only during the
// call that it is passed to.
type Write struct {
	// End is set for a range delete, and excluded from it.
	Key, End  []byte
	ValueLen  int
	Tombstone bool
	// KeepsOlder is set for a merge or a range key, which replace no older value of Key.
	KeepsOlder bool
}

// Pebble's kinds of write, which are part of its file formats.
const (
	kindDelete         = 0
	kindSet            = 1
	kindMerge          = 2
	kindLogData        = 3
	kindIngest         = 22
	kindSingleDelete   = 7
	kindRangeDelete    = 15
	kindRangeKeyDelete = 19
	kindRangeKeyUnset  = 20
	kindRangeKeySet    = 21
	kindDeleteSized    = 23
	kindExcise         = 24
)

// batchHeaderSize is the length of a batch's sequence number and count.
const batchHeaderSize = 12

// IsTombstone reports whether a kind of write deletes one key.
func IsTombstone(kind uint8) bool {
	return kind == kindDelete || kind == kindSingleDelete || kind == kindDeleteSized
}

// eachWrite visits the writes of a batch. It stops without an error at anything it cannot
// read, because the writes only guide a plan and Pebble checks the batch itself.
func eachWrite(batch []byte, visit func(Write)) {
	rest := batch[min(batchHeaderSize, len(batch)):]
	field := func() (value []byte, ok bool) {
		length, n := binary.Uvarint(rest)
		if n <= 0 || length > uint64(len(rest)-n) {
			return nil, false
		}
		value = rest[n : n+int(length)]
		rest = rest[n+int(length):]
		return value, true
	}
	for len(rest) > 0 {
		kind := rest[0]
		rest = rest[1:]
		key, ok := field()
		var value []byte
		switch kind {
		case kindSet, kindMerge, kindRangeDelete, kindRangeKeyDelete, kindRangeKeyUnset, kindRangeKeySet, kindDeleteSized, kindExcise:
			if ok {
				value, ok = field()
			}
		}
		switch {
		case !ok:
			return
		case kind == kindRangeDelete || kind == kindExcise:
			visit(Write{Key: key, End: value})
		case kind != kindLogData && kind != kindIngest: // a range key counts as a point at its start
			visit(Write{Key: key, ValueLen: len(value), Tombstone: IsTombstone(kind), KeepsOlder: kind != kindSet && !IsTombstone(kind)})
		}
	}
}
