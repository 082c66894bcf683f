package shrink

import (
	"slices"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// item is a part of a bucket under construction: an element of a leaf if height is 0,
// and otherwise the link to a finished subtree of that height. A bucket's items are in
// key order.
type item struct {
	page.Element
	height int
}

// newNode is a node that has its place in the file, and is yet to be written.
type newNode struct {
	extent
	kind     page.Kind
	elements []page.Element
	// planned is set when the place came from the pass, and not from the free space.
	planned bool
}

// buildTree puts a bucket's items into new nodes, one level after another, and
// returns the root.
func (b *batch) buildTree(items []item) (page.ID, error) {
	if len(items) == 0 {
		return b.place(page.Leaf, nil)
	}
	for height := 0; len(items) > 1 || items[0].height == 0; height++ {
		var err error
		if height > 0 {
			if items, err = b.joinLoneLinks(items, height); err != nil {
				return 0, err
			}
		}
		if items, err = b.buildLevel(items, height); err != nil {
			return 0, err
		}
	}
	return items[0].Child, nil
}

// buildLevel replaces each run of items of the given height with links to new nodes
// that hold them.
func (b *batch) buildLevel(items []item, height int) ([]item, error) {
	var built []item
	for len(items) > 0 {
		if items[0].height != height {
			built = append(built, items[0])
			items = items[1:]
			continue
		}
		length := slices.IndexFunc(items, func(it item) bool { return it.height != height })
		if length < 0 {
			length = len(items)
		}
		for run := elementsOf(items[:length]); len(run) > 0; {
			count, err := b.nextNodeLength(run, kindAt(height+1))
			if err != nil {
				return nil, err
			}
			id, err := b.place(kindAt(height+1), run[:count])
			if err != nil {
				return nil, err
			}
			// bbolt needs a separator to equal its child's first key. With a lower one, a
			// later put would corrupt the tree.
			built = append(built, item{page.Element{Key: run[0].Key, Child: id}, height + 1})
			run = run[count:]
		}
		items = items[length:]
	}
	return built, nil
}

func elementsOf(items []item) []page.Element {
	elements := make([]page.Element, len(items))
	for i := range items {
		elements[i] = items[i].Element
	}
	return elements
}

// nextNodeLength says how many of the elements go into the next node. It cuts them as
// a copy would, but shorter where no run of free pages is long enough for that.
func (b *batch) nextNodeLength(elements []page.Element, kind page.Kind) (int, error) {
	// bbolt panics when it rebalances under a branch with one child, so no branch may
	// have, or leave over, just one.
	allowed := func(count int) bool { return kind == page.Leaf || count >= 2 && len(elements)-count != 1 }
	count, size := 0, int64(page.HeaderSize)
	for count < len(elements) {
		if allowed(count) && page.Full(b.pageSize, count, size, elements[count].Size()) {
			break
		}
		size += elements[count].Size()
		count++
	}
	for ; count > 0; count-- {
		if _, found := b.space.lowest(page.ID(page.PagesFor(size, b.pageSize))); found && allowed(count) {
			return count, nil
		}
		size -= elements[count-1].Size()
	}
	return 0, errNoRoom
}

// joinLoneLinks opens a neighbouring subtree beside each link of the given height that
// stands alone, since it would otherwise become a branch with one child.
func (b *batch) joinLoneLinks(items []item, height int) ([]item, error) {
	isSibling := func(i int) bool { return i >= 0 && i < len(items) && items[i].height == height }
	for i := 0; i < len(items) && len(items) > 1; i++ {
		for isSibling(i) && !isSibling(i-1) && !isSibling(i+1) {
			neighbour := i + 1
			if neighbour == len(items) {
				neighbour = i - 1
			}
			children, err := b.open(items[neighbour])
			if err != nil {
				return nil, err
			}
			items = slices.Replace(items, neighbour, neighbour+1, children...)
			if neighbour < i {
				i += len(children) - 1
			}
		}
	}
	return items, nil
}

// open replaces a committed node by what it holds.
func (b *batch) open(link item) ([]item, error) {
	p, err := nodeAt(b.tree, link.Child, link.height)
	if err != nil {
		return nil, err
	}
	children := make([]item, p.Count())
	for i := range children {
		children[i] = item{p.Element(i), link.height - 1}
	}
	b.replaced = append(b.replaced, b.nodes.node(link.Child))
	return children, nil
}

// place gives a new node the lowest free pages that hold it.
func (b *batch) place(kind page.Kind, elements []page.Element) (page.ID, error) {
	place, found := b.space.lowest(page.ID(page.PagesFor(page.SizeOf(elements), b.pageSize)))
	if !found {
		return 0, errNoRoom
	}
	b.create(newNode{extent: place, kind: kind, elements: elements})
	return place.start, nil
}

func (b *batch) create(node newNode) {
	if !node.planned {
		b.space.take(node.extent)
	}
	b.created = append(b.created, node)
	b.createdBytes += int64(node.pages) * b.pageSize
}

// moveLeaf puts a leaf's content into a new place, or into the pieces that are planned for
// it, and returns the links to them. Without a place for it, the leaf stays.
func (b *batch) moveLeaf(link page.Element, old extent, content []page.Element) []item {
	pieces, planned := b.pass.planned[old.start]
	if !planned {
		_, found := b.space.lowest(old.pages)
		if !found || len(content) == 0 && link.Key != nil {
			b.leftOut = true
			return []item{{link, 1}}
		}
		pieces = []piece{{count: len(content)}}
	}
	var links []item
	for _, piece := range pieces {
		elements := content[:piece.count]
		content = content[piece.count:]
		link = page.Element{Child: piece.start}
		if len(elements) > 0 {
			link.Key = elements[0].Key
		}
		if piece.hasPlace() {
			b.create(newNode{extent: piece.extent, kind: page.Leaf, elements: elements, planned: true})
		} else {
			var err error
			link.Child, err = b.place(page.Leaf, elements)
			b.overflowed = b.overflowed || err != nil
		}
		links = append(links, item{link, 1})
	}
	b.replaced = append(b.replaced, old)
	b.countChange(old)
	return links
}
