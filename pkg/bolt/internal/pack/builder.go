package pack

import (
	"slices"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// maxHeld bounds the bytes of open leaves that enclosing buckets keep.
const maxHeld = 8 << 20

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
	children []page.Element
	size     int64
}

// builder is a page.Visitor that lays out what it is given.
type builder struct {
	pageSize int64
	out      *writer // nil when only measuring
	next     page.ID
	content  int64

	open    []bucket       // outermost first
	held    []page.Element // the open leaf of each, in the same order
	scratch []byte
}

func newBuilder(pageSize int64, out *writer) *builder {
	if out != nil {
		out.zero(int64(page.FirstData) * pageSize)
	}
	return &builder{pageSize: pageSize, out: out, next: page.FirstData, open: []bucket{{leafSize: page.HeaderSize}}}
}

func (b *builder) current() *bucket { return &b.open[len(b.open)-1] }

func (b *builder) Put(key, value []byte) error {
	b.content += int64(len(key)) + int64(len(value))
	return b.add(page.Element{Key: key, Value: value})
}

func (b *builder) add(e page.Element) error {
	in := b.current()
	if page.Full(b.pageSize, len(b.held)-in.start, in.leafSize, e.Size()) {
		if err := b.endLeaf(); err != nil {
			return err
		}
	}
	b.held = append(b.held, e)
	in.leafSize += e.Size()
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
		value = page.BucketValue(root, in.sequence)
	}
	e := page.Element{Key: in.name, Value: value, Flags: page.BucketFlag}
	b.dropLeaf()
	*in = bucket{}
	b.open = b.open[:len(b.open)-1]
	return b.add(e)
}

func (b *builder) inline(in *bucket) []byte {
	elements := b.held[in.start:]
	value := slices.Grow(page.BucketValue(0, in.sequence), int(in.leafSize))
	value = page.AppendTable(page.AppendHeader(value, 0, page.Leaf, len(elements), 0), page.Leaf, elements)
	for _, e := range elements {
		value = append(append(value, e.Key...), e.Value...)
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
func (b *builder) writeChild(kind page.Kind, elements []page.Element, level int) error {
	id, err := b.writePage(kind, elements)
	if err != nil {
		return err
	}
	in := b.current()
	if level == len(in.branches) {
		in.branches = append(in.branches, branch{size: page.HeaderSize})
	}
	link := page.Element{Key: elements[0].Key, Child: id}
	open := in.branches[level]
	// bbolt panics when it rebalances under a branch with one child. So a page
	// ends only when two children are there to start the next.
	if n := len(open.children) - 1; n >= 2 {
		last := open.children[n]
		if page.Full(b.pageSize, n, open.size-last.Size(), last.Size()) {
			if err := b.writeChild(page.Branch, open.children[:n], level+1); err != nil {
				return err
			}
			open = branch{children: append(open.children[:0], last), size: page.HeaderSize + last.Size()}
		}
	}
	in.branches[level] = branch{children: append(open.children, link), size: open.size + link.Size()}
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
			return children[0].Child, nil
		}
		if err := b.writeChild(page.Branch, children, level+1); err != nil {
			return 0, err
		}
	}
}

func (b *builder) writePage(kind page.Kind, elements []page.Element) (page.ID, error) {
	id, size := b.next, page.SizeOf(elements)
	pages := page.PagesFor(size, b.pageSize)
	b.next += page.ID(pages)
	if b.out == nil {
		return id, nil
	}
	b.scratch = page.AppendTable(page.AppendHeader(b.scratch[:0], id, kind, len(elements), pages-1), kind, elements)
	b.out.write(b.scratch)
	for i := range elements {
		b.out.write(elements[i].Key)
		b.out.write(elements[i].Value)
	}
	b.out.zero(pages*b.pageSize - size)
	return id, b.out.err
}

// finish writes the last pages, and returns the copy's state for a source in the state meta.
func (b *builder) finish(meta page.Meta) (_ page.Meta, err error) {
	if meta.Root, err = b.finishTree(); err != nil {
		return meta, err
	}
	if meta.StoresFreelist() {
		meta.Freelist, err = b.writePage(page.Freelist, nil)
	}
	meta.Shrinking = page.NotShrinking
	meta.Pages = b.next
	return meta, err
}
