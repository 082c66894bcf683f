package merge

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// Cursor goes through keys in ascending order.
type Cursor interface {
	// Next gives the records of the next key, or none at the end. They are valid until
	// the next call.
	Next() ([]Record, error)
	Close() error
}

// Prefix is a key's first eight bytes, as a number that orders as they do.
func Prefix(key []byte) uint64 {
	if len(key) >= 8 {
		return binary.BigEndian.Uint64(key)
	}
	var padded [8]byte
	copy(padded[:], key)
	return binary.BigEndian.Uint64(padded[:])
}

// Union gives each key once, with its records from all of the cursors. It owns them.
func Union(cursors []Cursor) Cursor {
	if len(cursors) == 1 {
		return cursors[0]
	}
	u := &union{}
	for i, c := range cursors {
		u.heap = append(u.heap, &source{Cursor: c})
		u.taken = append(u.taken, i)
	}
	return u
}

// source is a cursor in a union, with the records of its current key.
type source struct {
	Cursor
	// head is empty at the end, which sorts after every key.
	head   []Record
	prefix uint64
}

func (s *source) before(other *source) bool {
	if s.prefix != other.prefix {
		return s.prefix < other.prefix
	}
	if len(s.head) == 0 || len(other.head) == 0 {
		return len(s.head) > 0
	}
	return bytes.Compare(s.head[0].Key, other.head[0].Key) < 0
}

// union merges cursors through a min-heap that is ordered by their current keys.
type union struct {
	heap []*source
	// taken are the places in the heap, ascending, of the sources that gave the last
	// key. They move on only in the next call, so that no record has to be copied.
	taken   []int
	records []Record
}

func (u *union) Next() ([]Record, error) {
	for i := len(u.taken) - 1; i >= 0; i-- {
		if err := u.advance(u.taken[i]); err != nil {
			return nil, err
		}
	}
	u.taken = u.taken[:0]
	if len(u.heap) == 0 || len(u.heap[0].head) == 0 {
		return nil, nil
	}
	first := u.heap[0]
	u.taken = append(u.taken, 0)
	for i := 0; i < len(u.taken); i++ {
		for child := 2*u.taken[i] + 1; child <= 2*u.taken[i]+2 && child < len(u.heap); child++ {
			if !first.before(u.heap[child]) {
				u.taken = append(u.taken, child)
			}
		}
	}
	if len(u.taken) == 1 {
		return first.head, nil
	}
	u.records = u.records[:0]
	for _, at := range u.taken {
		u.records = append(u.records, u.heap[at].head...)
	}
	return u.records, nil
}

// advance moves the source at that index of the heap to its next key, and restores the
// heap's order.
func (u *union) advance(at int) (err error) {
	s := u.heap[at]
	if s.head, err = s.Next(); err != nil {
		return err
	}
	s.prefix = ^uint64(0)
	if len(s.head) > 0 {
		s.prefix = Prefix(s.head[0].Key)
	}
	for child := 2*at + 1; child < len(u.heap); child = 2*at + 1 {
		if child+1 < len(u.heap) && u.heap[child+1].before(u.heap[child]) {
			child++
		}
		if !u.heap[child].before(s) {
			break
		}
		u.heap[at] = u.heap[child]
		at = child
	}
	u.heap[at] = s
	return nil
}

func (u *union) Close() (err error) {
	for _, s := range u.heap {
		err = errors.Join(err, s.Close())
	}
	return err
}

// Each calls visit for every key of c, and closes c.
func Each(c Cursor, visit func([]Record) error) (err error) {
	defer func() { err = errors.Join(err, c.Close()) }()
	for {
		records, err := c.Next()
		if err != nil || len(records) == 0 {
			return err
		}
		if err := visit(records); err != nil {
			return err
		}
	}
}
