package page

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"os"
	"runtime/debug"
	"unsafe"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/store"
)

// Tree is one state of a file. Its pages must not change while it is in use:
// the caller holds the file's lock, or a read transaction on that state.
type Tree struct {
	Meta
	// TouchAhead lets a walk use a second core to touch the pages just ahead of
	// it. That pays only in the first walk of a map.
	TouchAhead bool

	data []byte
	// borrowed is set when data is the library's map.
	borrowed bool
}

// Map gives the state of f that meta describes. It makes a map of its own,
// with the read-ahead that an owner's map has turned off.
func Map(f *os.File, meta Meta) (*Tree, error) {
	if meta.Size() > math.MaxInt {
		return nil, store.Errorf(store.CodeUnsupported, "the file is too large for a 32-bit build of tamp")
	}
	data, err := mapFile(f, int(meta.Size()))
	if err != nil {
		return nil, fmt.Errorf("map the file: %w", err)
	}
	return &Tree{Meta: meta, data: data}, nil
}

// Borrow gives the state that tx reads, which meta describes, through the
// library's map. It is valid until tx ends. Touching a page for the first time
// in a map is most of the cost of reading it, so a job that reads a file both
// ways does well to use one map.
func Borrow(tx *bbolt.Tx, meta Meta) (*Tree, error) {
	info := tx.DB().Info()
	if uint64(tx.ID()) != meta.TxID || tx.Size() != meta.Size() || info.PageSize != meta.PageSize || ID(tx.Cursor().Bucket().Root()) != meta.Root {
		return nil, Damaged("the bbolt library reads another state of it than its header describes")
	}
	return &Tree{Meta: meta, data: unsafe.Slice((*byte)(unsafe.Add(nil, info.Data)), tx.Size()), borrowed: true}, nil
}

// Widen gives a later state of the same file through the library's map, in which t's pages
// have been touched already. It fails unless t is borrowed. The state must lie within the
// length that the file had when the library opened it, all of which the library maps.
func (t *Tree) Widen(meta Meta) (_ *Tree, ok bool) {
	if !t.borrowed {
		return nil, false
	}
	return &Tree{Meta: meta, data: unsafe.Slice(unsafe.SliceData(t.data), meta.Size()), borrowed: true}, true
}

// Close ends the use of the tree, and of every slice that came from it.
func (t *Tree) Close() error {
	data := t.data
	t.data = nil
	if data == nil || t.borrowed {
		return nil
	}
	return unmapFile(data)
}

// Guard runs read, and turns a panic or a fault in mapped memory into an
// error. A fault is how a map reports a bad sector or a file cut short.
func Guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = Damaged("part of it cannot be read, because the disk failed or the file was cut short")
		default:
			err = Damaged("%v", cause)
		}
	}()
	return read()
}

// Page gives page id with its overflow pages.
func (t *Tree) Page(id ID) (Page, error) {
	if id < FirstData || id >= t.Pages {
		return nil, Damaged("page %d is referred to, but is outside its %d pages", id, t.Pages)
	}
	p := Page(t.data[int(id)*t.PageSize:])
	if p.ID() != id {
		return nil, Damaged("page %d calls itself page %d", id, p.ID())
	}
	if p.overflow() >= uint64(t.Pages-id) {
		return nil, Damaged("page %d runs past the last page", id)
	}
	length := int(p.overflow()+1) * t.PageSize
	return p[:length:length], nil
}

// startToucher touches the children of each branch page that it is sent. They
// are in use, and few. It ignores damage, which the walk finds for itself.
func (t *Tree) startToucher(ctx context.Context) (branches chan<- ID, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	ids, done := make(chan ID, 1), make(chan struct{})
	go func() {
		defer close(done)
		for id := range ids {
			_ = Guard(func() error { return t.touchChildren(ctx, id) })
		}
	}()
	return ids, func() {
		cancel()
		close(ids)
		<-done
	}
}

// touchChildren goes backwards, so that a walk that catches up shares the work
// instead of waiting for the same pages.
func (t *Tree) touchChildren(ctx context.Context, id ID) error {
	p, err := t.Page(id)
	if err != nil || p.Kind() != Branch {
		return err
	}
	for i := p.Count() - 1; i >= 0 && err == nil && ctx.Err() == nil; i-- {
		_, err = t.Page(ID(order.Uint64(p[HeaderSize+i*ElementSize+8:])))
	}
	return err
}

// Set is a set of page ids, at one bit a page.
type Set []uint64

// NewSet makes an empty set for the ids up to pages.
func NewSet(pages ID) Set { return make(Set, pages/64+1) }

// Has reports whether id is in the set.
func (s Set) Has(id ID) bool { return s[id/64]&(1<<(id%64)) != 0 }

// Count is the number of ids in the set.
func (s Set) Count() (n int64) {
	for _, word := range s {
		n += int64(bits.OnesCount64(word))
	}
	return n
}

// Add puts id into the set.
func (s Set) Add(id ID) { s[id/64] |= 1 << (id % 64) }

// Remove takes id out of the set.
func (s Set) Remove(id ID) { s[id/64] &^= 1 << (id % 64) }

// addNew adds id, and reports whether it was new.
func (s Set) addNew(id ID) bool {
	isNew := !s.Has(id)
	s.Add(id)
	return isNew
}

func (s Set) claim(p Page, pageSize int) error {
	for id := p.ID(); id < p.ID()+ID(len(p)/pageSize); id++ {
		if !s.addNew(id) {
			return Damaged("page %d is reached twice", id)
		}
	}
	return nil
}

// CheckFreelist checks the stored freelist, if there is one, against the pages
// in use, and adds its pages to them. Pages in neither are no damage: bbolt
// itself leaks some.
func (t *Tree) CheckFreelist(used Set) error {
	if t.Freelist == NoFreelist {
		return nil
	}
	return Guard(func() error {
		p, err := t.Page(t.Freelist)
		if err != nil {
			return err
		}
		if p.Kind() != Freelist {
			return Damaged("its freelist pointer names page %d, which is not a freelist", t.Freelist)
		}
		if err := used.claim(p, t.PageSize); err != nil {
			return err
		}
		count, ids := uint64(p.Count()), p[HeaderSize:]
		if count == math.MaxUint16 { // the real count did not fit the header
			count, ids = order.Uint64(ids), ids[8:]
		}
		if count > uint64(len(ids)/8) {
			return Damaged("its freelist is longer than page %d", t.Freelist)
		}
		for i := range count {
			if id := ID(order.Uint64(ids[i*8:])); id < FirstData || id >= t.Pages || !used.addNew(id) {
				return Damaged("its freelist holds page %d, which is in use, listed twice or outside the file", id)
			}
		}
		return nil
	})
}
