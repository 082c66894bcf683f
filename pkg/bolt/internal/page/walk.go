package page

import (
	"bytes"
	"context"

	"github.com/tamp/tamp/pkg/store"
)

const (
	// maxHeight bounds one bucket's tree, which at least doubles with each level.
	maxHeight = 64
	// MaxDepth bounds the pages on a path from the root through nested buckets,
	// and with them the stack.
	MaxDepth = 50_000
)

// Visitor receives a tree's content in key order, starting inside the root
// bucket. Slices stay valid until the tree is closed.
type Visitor interface {
	Put(key, value []byte) error
	// Enter starts a nested bucket, which lasts until the matching Leave.
	Enter(name []byte, sequence uint64) error
	Leave() error
}

// Discard is the Visitor of a walk that only checks.
type Discard struct{}

// Put does nothing.
func (Discard) Put(_, _ []byte) error { return nil }

// Enter does nothing.
func (Discard) Enter([]byte, uint64) error { return nil }

// Leave does nothing.
func (Discard) Leave() error { return nil }

// Usage says that a page and its overflow take Length bytes from Offset in the
// file, of which the first Live hold data.
type Usage struct {
	Offset, Length, Live int64
}

// Walk checks every page of the tree, gives its content to visit, and returns
// the pages in use. onPage may be nil.
func (t *Tree) Walk(ctx context.Context, visit Visitor, onPage func(Usage)) (Set, error) {
	w := walker{ctx: ctx, tree: t, visit: visit, onPage: onPage, used: NewSet(t.Pages)}
	if t.TouchAhead {
		var stop func()
		w.upcoming, stop = t.startToucher(ctx)
		defer stop()
	}
	return w.used, Guard(func() error { return w.descend(t.Root, &position{}, 1) })
}

type walker struct {
	ctx    context.Context
	tree   *Tree
	visit  Visitor
	onPage func(Usage)
	used   Set
	depth  int
	// upcoming, which may be nil, is told of pages that the walk will reach soon.
	upcoming chan<- ID
}

// position is how far the walk of one bucket has come.
type position struct {
	key []byte
	// separator is set when key came from a branch page, so that the first key
	// below it may be equal.
	separator bool
}

// advance moves to key, and reports whether that is in order. No empty key is.
func (at *position) advance(key []byte, firstOnPage, separator bool) bool {
	sign := bytes.Compare(key, at.key)
	inOrder := sign > 0 || sign == 0 && firstOnPage && at.separator
	at.key, at.separator = key, separator
	return inOrder
}

func (w *walker) descend(id ID, at *position, height int) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	if height > maxHeight {
		return Damaged("page %d lies under more than %d branch pages", id, maxHeight)
	}
	p, err := w.tree.Page(id)
	if err != nil {
		return err
	}
	if p.Kind() != Leaf && (p.Kind() != Branch || p.Count() == 0) {
		return Damaged("page %d is neither a leaf nor a branch with children", id)
	}
	if err := w.used.claim(p, w.tree.PageSize); err != nil {
		return err
	}
	live, err := w.elements(p, id, at, height)
	if err == nil && w.onPage != nil {
		w.onPage(Usage{Offset: int64(id) * int64(w.tree.PageSize), Length: int64(len(p)), Live: int64(live)})
	}
	return err
}

// elements walks what p holds, and returns the length of p's used part. id is
// that of p, or of the page that holds it inline.
func (w *walker) elements(p Page, id ID, at *position, height int) (uint64, error) {
	w.depth++
	if w.depth > MaxDepth {
		return 0, store.Errorf(store.CodeUnsupported, "buckets are nested more than %d pages deep; use `bbolt compact`", MaxDepth)
	}
	count, isBranch := p.Count(), p.Kind() == Branch
	end := uint64(HeaderSize + count*ElementSize)
	if end > uint64(len(p)) {
		return 0, Damaged("page %d is too short for its %d elements", id, count)
	}
	for i := range count {
		offset := HeaderSize + i*ElementSize
		element := p[offset : offset+ElementSize]
		var flags, pos, keySize, valueSize uint32
		if isBranch {
			pos, keySize = order.Uint32(element), order.Uint32(element[4:])
		} else {
			flags, pos = order.Uint32(element), order.Uint32(element[4:])
			keySize, valueSize = order.Uint32(element[8:]), order.Uint32(element[12:])
		}
		// bbolt leaves no gap between elements, so a gap is a wrong length.
		start := uint64(offset) + uint64(pos)
		misplaced := start < end || i > 0 && start > end
		keyEnd := start + uint64(keySize)
		end = keyEnd + uint64(valueSize)
		if misplaced || end > uint64(len(p)) {
			return 0, Damaged("element %d of page %d has a wrong position or length", i, id)
		}
		key, value := p[start:keyEnd], p[keyEnd:end]
		if !at.advance(key, i == 0, isBranch) {
			return 0, Damaged("key %d of page %d is out of order", i, id)
		}
		var err error
		switch {
		case isBranch:
			if i+1 < count {
				w.announce(ID(order.Uint64(element[8:])), ID(order.Uint64(p[offset+ElementSize+8:])))
			}
			err = w.descend(ID(order.Uint64(element[8:])), at, height+1)
		case flags == 0:
			err = w.visit.Put(key, value)
		case flags == BucketFlag:
			err = w.bucket(key, value, id)
		default:
			err = Damaged("element %d of page %d has unknown flags %#x", i, id, flags)
		}
		if err != nil {
			return 0, err
		}
	}
	w.depth--
	return end, nil
}

// announce tells of next if it is a branch, as its sibling current then is.
func (w *walker) announce(current, next ID) {
	if w.upcoming == nil {
		return
	}
	if p, err := w.tree.Page(current); err == nil && p.Kind() == Branch {
		select {
		case w.upcoming <- next:
		default:
		}
	}
}

func (w *walker) bucket(name, value []byte, parent ID) error {
	if len(value) < BucketHeaderSize {
		return Damaged("a bucket on page %d has no header", parent)
	}
	err := w.visit.Enter(name, order.Uint64(value[8:]))
	if err != nil {
		return err
	}
	root, inline := ID(order.Uint64(value)), Page(value[BucketHeaderSize:])
	switch {
	case root != 0:
		err = w.descend(root, &position{}, 1)
	case len(inline) < HeaderSize || inline.Kind() != Leaf:
		err = Damaged("an inline bucket on page %d has no leaf", parent)
	default:
		_, err = w.elements(inline, parent, &position{}, 1)
	}
	if err != nil {
		return err
	}
	return w.visit.Leave()
}
