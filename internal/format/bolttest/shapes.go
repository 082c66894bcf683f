package bolttest

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
)

// Shape is one way in which a file comes to hold garbage.
type Shape string

// The shapes.
const (
	// Queue has the oldest nine tenths of its keys deleted.
	Queue Shape = "queue"
	// EverySecond has every second key deleted.
	EverySecond Shape = "every-second"
	// HalfFull has half-empty leaves, and hardly a free page.
	HalfFull Shape = "half-full"
	// Random has keys written in random order, and a random half of them deleted.
	Random Shape = "random"
	// LargeValues has values of many pages, and half of them deleted.
	LargeValues Shape = "large-values"
	// MediumValues has values of about a page, and half of them deleted.
	MediumValues Shape = "medium-values"
	// Nested has buckets in buckets, with some buckets and half of the other keys deleted.
	Nested Shape = "nested"
	// ValueLast has gaps of one page, and one very long value at the end of the file.
	ValueLast Shape = "value-last"
	// LongKeys has keys of up to two thirds of a page, and half of them deleted.
	LongKeys Shape = "long-keys"
)

// Shapes lists every shape.
var Shapes = []Shape{Queue, EverySecond, HalfFull, Random, LargeValues, MediumValues, Nested, ValueLast, LongKeys}

// Make creates a file of this shape that is about size bytes long.
func (s Shape) Make(t T, path string, opts bbolt.Options, size int, seed uint64) {
	t.Helper()
	m := maker{random: rand.New(rand.NewPCG(seed, 1)), pageSize: opts.PageSize}
	var changes []func(*bbolt.Tx) error
	half := func(int) bool { return m.random.IntN(2) == 0 }
	second := func(i int) bool { return i%2 == 0 }
	fixed := func(n int) func() int { return func() int { return n } }
	between := func(low, high int) func() int { return func() int { return low + m.random.IntN(high-low) } }
	top := func(int) []string { return []string{"data"} }
	switch n := size / 270; s {
	case Queue:
		changes = m.history(n, top, Key, fixed(100), func(i int) bool { return i < n*9/10 })
	case EverySecond:
		changes = m.history(n, top, Key, fixed(100), second)
	case HalfFull:
		changes = m.history(n, top, Key, fixed(100), nil)
	case Random:
		changes = m.history(size/330, top, scatteredKey, fixed(100), half)
	case LargeValues:
		most := min(1<<20, max(size/16, 2*m.pageSize))
		changes = m.history(2*size/most, top, Key, between(m.pageSize, most), half)
	case MediumValues:
		changes = m.history(size/m.pageSize/2, top, scatteredKey, between(m.pageSize/8, m.pageSize*2), half)
	case Nested:
		buckets := n/400 + 3
		in := func(i int) []string {
			return []string{fmt.Sprint("outer", i%buckets%7), fmt.Sprint("inner", i%buckets)}
		}
		changes = m.history(n, in, Key, fixed(100), func(i int) bool { return i%buckets%3 == 0 || half(i) })
	case ValueLast:
		// Two values fill a leaf, so deleting both frees one page.
		changes = m.history(2*size/m.pageSize, top, Key, fixed(m.pageSize*2/5), func(i int) bool { return i/2%2 == 0 })
		changes = append(changes, func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte("data")).Put([]byte("last"), m.value(size/40))
		})
	case LongKeys:
		long := func(i int) []byte { return append(scatteredKey(i), make([]byte, i*7919%(m.pageSize*2/3))...) }
		changes = m.history(size/m.pageSize, top, long, fixed(100), half)
	default:
		testutil.Must(t, fmt.Errorf("unknown shape %q", s))
	}
	Update(t, path, opts, changes...)
}

func scatteredKey(i int) []byte {
	return binary.BigEndian.AppendUint64([]byte("key-"), uint64(i)*0x9E3779B97F4A7C15)
}

type maker struct {
	random   *rand.Rand
	pageSize int
}

func (m maker) value(size int) []byte {
	value := make([]byte, size+8)
	for i := 0; i < size; i += 8 {
		binary.LittleEndian.PutUint64(value[i:], m.random.Uint64())
	}
	return value[:size]
}

// history puts n keys, each into the bucket that in names, and then deletes some. It uses
// many commits, so that pages are freed and used again as in a file that has served.
func (m maker) history(n int, in func(int) []string, key func(int) []byte, valueSize func() int, deleted func(int) bool) []func(*bbolt.Tx) error {
	put := func(b *bbolt.Bucket, i int) error { return b.Put(key(i), m.value(valueSize())) }
	remove := func(b *bbolt.Bucket, i int) error {
		if !deleted(i) {
			return nil
		}
		return b.Delete(key(i))
	}
	steps := []func(*bbolt.Bucket, int) error{put, remove}
	if deleted == nil {
		steps = steps[:1]
	}
	var changes []func(*bbolt.Tx) error
	perCommit := min(n/20+1, 20_000)
	for _, step := range steps {
		for first := 0; first < n; first += perCommit {
			changes = append(changes, func(tx *bbolt.Tx) (err error) {
				for i := first; i < min(first+perCommit, n); i++ {
					b := tx.Cursor().Bucket()
					for _, name := range in(i) {
						if b, err = b.CreateBucketIfNotExists([]byte(name)); err != nil {
							return err
						}
					}
					if err := step(b, i); err != nil {
						return err
					}
				}
				return nil
			})
		}
	}
	return changes
}
