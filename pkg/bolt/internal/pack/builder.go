package pack

import (
	"encoding/binary"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

const (
	// maxCount keeps a page's element count inside its 16 bits.
	maxCount = 60_000
	// maxHeld bounds the bytes of open leaves that enclosing buckets keep.
	maxHeld = 8 << 20
)

var order = binary.NativeEndian

// element is an entry of a page that is not written yet. Keys and plain values
// point into the source's map, so that their size costs no heap.
type element struct {
	key, value []byte
	child      page.ID // in a branch
	flags      uint32  // in a leaf
}

func (e *element) size() int64 { return page.ElementSize + int64(len(e.key)) + int64(len(e.value)) }

func sizeOf(elements []element) int64 {
	size := int64(page.HeaderSize)
	for i := range elements {
		size += elements[i].size()
	}
	return size
}

// bucket is a bucket under construction.
type bucket struct {
	name     []byte
	sequence uint64
	nests    bool // it holds a bucket
	// Its open leaf is builder.held[start:], and would take leafSize bytes.
	start    int
	leafSize int64
	// outerSize is the summed leafSize of the buckets around it.
	outerSize int64
	// branches are its open branch pages, lowest first.
	branches []branch
}

type branch struct {
	children []element
	size     int64
}

// builder is a page.Visitor that lays out what it is given.
type builder struct {
	pageSize int64
	out      *writer // nil when only measuring
	next     page.ID
	content  int64

	open    []bucket  // outermost first
	held    []element // the open leaf of each, in the same order
	scratch []byte
}

func newBuilder(pageSize int64, out *writer) *builder {
	if out != nil {
		out.zero(int64(page.FirstData) * pageSize)
	}
	return &builder{pageSize: pageSize, out: out, next: page.FirstData, open: []bucket{{leafSize: page.HeaderSize}}}
}

func (b *builder) current() *bucket { return &b.open[len(b.open)-1] }

func (b *builder) pagesFor(size int64) int64 {
	if size <= b.pageSize {
		return 1
	}
	return (size + b.pageSize - 1) / b.pageSize
}

// full decides whether a page of count elements and size bytes should end
// before an element of more bytes. A tenth of a page stays free, or the owner's
// next inserts would split every page. But a page that would be left over a
// quarter empty takes the element, into overflow pages if need be.
func (b *builder) full(count int, size, more int64) bool {
	room := b.pagesFor(size) * b.pageSize
	return count >= maxCount || size+more > room-b.pageSize/10 && size*4 >= room*3
}

func (b *builder) Put(key, value []byte) error {
	b.content += int64(len(key)) + int64(len(value))
	return b.add(element{key: key, value: value})
}

func (b *builder) add(e element) error {
	in := b.current()
	if b.full(len(b.held)-in.start, in.leafSize, e.size()) {
		if err := b.endLeaf(); err != nil {
			return err
		}
	}
	b.held = append(b.held, e)
	in.leafSize += e.size()
	return nil
}

func (b *builder) Enter(name []byte, sequence uint64) error {
	b.content += int64(len(name))
	in := b.current()
	in.nests = true
	if in.outerSize+in.leafSize > maxHeld {
		if err := b.endLeaf(); err != nil {
			return err
		}
	}
	b.open = append(b.open, bucket{
		name: name, sequence: sequence,
		start: len(b.held), leafSize: page.HeaderSize, outerSize: in.outerSize + in.leafSize,
	})
	return nil
}

func (b *builder) Leave() error {
	in := b.current()
	var value []byte
	if len(in.branches) == 0 && !in.nests && in.leafSize <= b.pageSize/4 { // bbolt's rule for inlining
		value = b.inline(in)
	} else {
		root, err := b.finishTree()
		if err != nil {
			return err
		}
		value = order.AppendUint64(order.AppendUint64(make([]byte, 0, page.BucketHeaderSize), uint64(root)), in.sequence)
	}
	e := element{key: in.name, value: value, flags: page.BucketFlag}
	b.dropLeaf()
	*in = bucket{}
	b.open = b.open[:len(b.open)-1]
	return b.add(e)
}

func (b *builder) inline(in *bucket) []byte {
	elements := b.held[in.start:]
	value := make([]byte, 0, page.BucketHeaderSize+in.leafSize)
	value = order.AppendUint64(order.AppendUint64(value, 0), in.sequence)
	value = appendTable(page.AppendHeader(value, 0, page.Leaf, len(elements), 0), page.Leaf, elements)
	for _, e := range elements {
		value = append(append(value, e.key...), e.value...)
	}
	return value
}

func (b *builder) dropLeaf() {
	in := b.current()
	b.held, in.leafSize = b.held[:in.start], page.HeaderSize
}

// endLeaf writes the current bucket's open leaf, if it holds anything.
func (b *builder) endLeaf() error {
	elements := b.held[b.current().start:]
	if len(elements) == 0 {
		return nil
	}
	defer b.dropLeaf()
	return b.writeChild(page.Leaf, elements, 0)
}

// writeChild writes a page and links it into the open branch at level.
func (b *builder) writeChild(kind page.Kind, elements []element, level int) error {
	id, err := b.writePage(kind, elements)
	if err != nil {
		return err
	}
	in := b.current()
	if level == len(in.branches) {
		in.branches = append(in.branches, branch{size: page.HeaderSize})
	}
	link := element{key: elements[0].key, child: id}
	open := in.branches[level]
	// bbolt panics when it rebalances under a branch with one child. So a page
	// ends only when two children are there to start the next.
	if n := len(open.children) - 1; n >= 2 {
		last := open.children[n]
		if b.full(n, open.size-last.size(), last.size()) {
			if err := b.writeChild(page.Branch, open.children[:n], level+1); err != nil {
				return err
			}
			open = branch{children: append(open.children[:0], last), size: page.HeaderSize + last.size()}
		}
	}
	in.branches[level] = branch{children: append(open.children, link), size: open.size + link.size()}
	return nil
}

// finishTree writes the current bucket's open pages and returns its root.
func (b *builder) finishTree() (page.ID, error) {
	in := b.current()
	if len(in.branches) == 0 {
		return b.writePage(page.Leaf, b.held[in.start:])
	}
	if err := b.endLeaf(); err != nil {
		return 0, err
	}
	for level := 0; ; level++ {
		children := in.branches[level].children
		if len(children) == 1 { // only the top can be so
			return children[0].child, nil
		}
		if err := b.writeChild(page.Branch, children, level+1); err != nil {
			return 0, err
		}
	}
}

func (b *builder) writePage(kind page.Kind, elements []element) (page.ID, error) {
	id, size := b.next, sizeOf(elements)
	pages := b.pagesFor(size)
	b.next += page.ID(pages)
	if b.out == nil {
		return id, nil
	}
	b.scratch = appendTable(page.AppendHeader(b.scratch[:0], id, kind, len(elements), pages-1), kind, elements)
	b.out.write(b.scratch)
	for i := range elements {
		b.out.write(elements[i].key)
		b.out.write(elements[i].value)
	}
	b.out.zero(pages*b.pageSize - size)
	return id, b.out.err
}

// appendTable appends the table that locates each element's key and value.
func appendTable(b []byte, kind page.Kind, elements []element) []byte {
	pos := uint32(len(elements) * page.ElementSize) // from the element to its key
	for i := range elements {
		e := &elements[i]
		keySize, valueSize := uint32(len(e.key)), uint32(len(e.value))
		if kind == page.Branch {
			b = order.AppendUint64(order.AppendUint32(order.AppendUint32(b, pos), keySize), uint64(e.child))
		} else {
			b = order.AppendUint32(order.AppendUint32(b, e.flags), pos)
			b = order.AppendUint32(order.AppendUint32(b, keySize), valueSize)
		}
		pos += keySize + valueSize - page.ElementSize
	}
	return b
}
