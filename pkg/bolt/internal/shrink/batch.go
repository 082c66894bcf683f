package shrink

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

const (
	// maxBatchBytes bounds what one commit writes, and with that the heap.
	maxBatchBytes = 8 << 20
	// minBatchPages keeps the commits on a small file few.
	minBatchPages = 64
	// batchesPerFile makes a batch a small share of the live data. What the last
	// batches of a repack write lands at the end of the file, and is written twice.
	batchesPerFile = 24
)

// errNoRoom means that the free pages do not hold a batch's new nodes.
var errNoRoom = errors.New("too few free pages")

// pass is one walk over the tree, in key order, and says which nodes it rewrites.
// Either repacks is set, or the other two are.
type pass struct {
	// repacks makes the pass merge the children of a branch where that saves pages.
	repacks bool
	// selects reports whether a node should move.
	selects func(node extent) bool
	// planned holds the pieces in which long leaves move, by the leaf's first page. Their
	// places are not in the free space. Other selected nodes go to the lowest free pages.
	planned map[page.ID][]piece
}

// position names a leaf: the names of the buckets around it, outermost first, and
// then its first key. An empty position is the first leaf of all.
type position [][]byte

// run makes the pass, in as many commits as it takes. It reports whether it had to
// leave out a node for want of free pages.
func (s *shrinker) run(p pass) (incomplete bool, err error) {
	var from position
	for mostChanges := math.MaxInt; ; {
		b := &batch{shrinker: s, pass: p, mostChanges: mostChanges}
		root, err := b.rewriteBucket(s.tree.Root, from)
		switch {
		case err != nil:
			b.undo()
			return incomplete, err
		case b.overflowed && mostChanges > 1:
			b.undo()
			mostChanges = max(min(b.changes, mostChanges)/2, 1)
			continue
		case b.overflowed:
			b.undo()
			incomplete = true
		case root != s.tree.Root:
			if err := b.commit(root); err != nil {
				return incomplete, err
			}
		}
		incomplete = incomplete || b.leftOut
		if b.resumeAt == nil {
			return incomplete, nil
		}
		// A size that has just failed is tried again only step by step.
		from = b.resumeAt
		mostChanges = 2 * min(mostChanges, math.MaxInt/2)
	}
}

// batch plans one commit. It walks on from where the last batch ended, and replaces
// nodes in memory until it is large enough or the free pages are used up.
type batch struct {
	*shrinker
	pass pass
	// mostChanges limits changes, when a larger batch did not fit.
	mostChanges int

	// created and replaced are the nodes that the commit adds and frees.
	created  []newNode
	replaced []extent
	// createdBytes is the size of the created nodes.
	createdBytes int64
	// changes counts the nodes that the pass has chosen, without their ancestors, and
	// changedBytes is their size.
	changes      int
	changedBytes int64
	// owedBytes estimates the room that is still to be taken, for the nodes that have
	// been opened and for the ancestors of the node in hand.
	owedBytes int64
	// leftOut is set when a chosen node stays as it is for want of free pages.
	leftOut bool
	// overflowed is set when a new node has found no room, so the batch cannot be committed.
	overflowed bool

	// advanced is set once the walk has reached a leaf that no earlier batch has. A
	// batch never ends before that, so that the pass always gets on.
	advanced bool
	// buckets are the names of the buckets that the walk is in.
	buckets [][]byte
	// resumeAt is set when the batch is full, to the leaf at which the next one starts.
	resumeAt position
}

// visit says how the walk arrives at a node.
type visit struct {
	// link is the parent's element for the node. That of a bucket's root has no key.
	link   page.Element
	height int
	// from is where in the node the walk starts, or empty for its beginning.
	from position
	// merge is set when the node is to be merged with its neighbours.
	merge bool
}

// rewriteBucket rewrites what the pass chooses in one bucket, and returns its root.
func (b *batch) rewriteBucket(root page.ID, from position) (page.ID, error) {
	height, err := b.tree.Height(root)
	if err != nil {
		return 0, err
	}
	owed := b.owedBytes
	firstItem := len(b.items)
	if err := b.rewriteNode(visit{link: page.Element{Child: root}, height: height, from: from}); err != nil {
		return 0, err
	}
	b.owedBytes = owed
	newRoot, err := b.buildTree(b.items[firstItem:])
	b.items = b.items[:firstItem]
	if errors.Is(err, errNoRoom) {
		// The walk goes on to the next leaf, to learn where a later batch would start.
		b.overflowed = true
		return root, nil
	}
	return newRoot, err
}

// rewriteNode appends to b.items either the link to a node that stays as it is, or
// what the node holds, to be put into new nodes.
func (b *batch) rewriteNode(v visit) error {
	switch {
	case b.resumeAt != nil:
		b.items = append(b.items, item{v.link, v.height})
		return nil
	case v.height == 1:
		return b.rewriteLeaf(v)
	}
	return b.rewriteBranch(v)
}

func (b *batch) rewriteBranch(v visit) error {
	if err := b.ctx.Err(); err != nil {
		return err
	}
	p, err := nodeAt(b.tree, v.link.Child, v.height)
	if err != nil {
		return err
	}
	node, firstItem, changesBefore := b.nodes.node(v.link.Child), len(b.items), b.changes
	b.owedBytes += int64(len(p))
	if b.chooses(node, v.merge) && b.hasRoom(0) {
		b.countChange(node)
	}
	first := 0
	if len(v.from) > 0 {
		first = max(sort.Search(p.Count(), func(i int) bool { return bytes.Compare(p.Element(i).Key, v.from[0]) > 0 })-1, 0)
	}
	merge := false
	if b.pass.repacks {
		if merge, err = b.worthMerging(p, first, v); err != nil {
			return err
		}
	}
	for i := range p.Count() {
		child := visit{link: p.Element(i), height: v.height - 1, merge: merge}
		switch {
		case i == first-1 && merge && child.height == 1:
			err = b.reopenLeaf(child)
		case i < first:
			b.items = append(b.items, item{child.link, child.height})
		default:
			if i == first {
				child.from = v.from
			}
			err = b.rewriteNode(child)
		}
		if err != nil {
			return err
		}
	}
	if b.changes == changesBefore {
		b.owedBytes -= int64(len(p))
		b.items = append(b.items[:firstItem], item{v.link, v.height})
		return nil
	}
	b.replaced = append(b.replaced, node)
	return nil
}

// reopenLeaf takes in the leaf that the last batch wrote last, which is only partly
// filled. Without that, very small batches might never free a page.
func (b *batch) reopenLeaf(v visit) error {
	node := b.nodes.node(v.link.Child)
	if node.pages > 1 || !b.hasRoom(2*b.pageSize) {
		b.items = append(b.items, item{v.link, 1})
		return nil
	}
	b.countChange(node)
	opened, err := b.open(item{v.link, 1})
	b.items = append(b.items, opened...)
	for i := range opened {
		b.owedBytes += opened[i].Size()
	}
	return err
}

func (b *batch) rewriteLeaf(v visit) error {
	node := b.nodes.node(v.link.Child)
	chosen, cost := b.chooses(node, v.merge), int64(node.pages)*b.pageSize
	if _, planned := b.pass.planned[node.start]; planned {
		cost = 0
	}
	var p page.Page
	if chosen || b.nodes.nesting.Has(node.start) {
		var err error
		if p, err = nodeAt(b.tree, node.start, 1); err != nil {
			return err
		}
	}
	if chosen && v.merge {
		cost = roomWhenPacked(p)
	}
	fits := !chosen || b.hasRoom(cost)
	if b.advanced && b.changes > 0 && (!fits || b.isFull()) {
		b.endBefore(v.link.Key)
		b.items = append(b.items, item{v.link, 1})
		return nil
	}
	b.advanced = b.advanced || len(v.from) <= 1
	b.leftOut = b.leftOut || !fits
	if p == nil {
		b.items = append(b.items, item{v.link, 1})
		return nil
	}

	firstItem := len(b.items)
	b.owedBytes += cost
	bucketsChanged, err := b.rewriteElements(p, v.from)
	if err != nil {
		return err
	}
	if chosen && fits && v.merge {
		b.countChange(node)
	} else if !bucketsChanged {
		b.owedBytes -= cost
		links := []item{{v.link, 1}}
		if chosen && fits {
			links = b.moveLeaf(v.link, node, elementsOf(b.items[firstItem:]))
		}
		b.items = append(b.items[:firstItem], links...)
		return nil
	}
	b.replaced = append(b.replaced, node)
	return nil
}

// rewriteElements appends a leaf's elements to b.items, after rewriting the buckets among
// them. It reports whether any bucket has a new root.
func (b *batch) rewriteElements(leaf page.Page, from position) (changed bool, err error) {
	for i := range leaf.Count() {
		e := leaf.Element(i)
		if root := e.NestedRoot(); root != 0 && b.resumeAt == nil {
			var inner position
			order := 1
			if len(from) > 1 {
				order = bytes.Compare(e.Key, from[0])
			}
			if order == 0 {
				inner = from[1:]
			}
			if order >= 0 {
				b.buckets = append(b.buckets, e.Key)
				newRoot, err := b.rewriteBucket(root, inner)
				if err != nil {
					return false, err
				}
				b.buckets = b.buckets[:len(b.buckets)-1]
				if newRoot != root {
					e.Value = page.BucketValue(newRoot, e.Sequence())
					changed = true
				}
			}
		}
		b.items = append(b.items, item{Element: e})
	}
	return changed, nil
}

// chooses reports whether the pass wants a node rewritten for its own sake.
func (b *batch) chooses(node extent, merge bool) bool {
	if b.pass.repacks {
		return merge
	}
	return b.pass.selects(node)
}

// hasRoom estimates whether the free pages hold the batch with more bytes added.
func (b *batch) hasRoom(more int64) bool {
	return b.owedBytes+more <= int64(b.space.count)*b.pageSize
}

func (b *batch) countChange(node extent) {
	b.changes++
	b.changedBytes += int64(node.pages) * b.pageSize
}

func (b *batch) isFull() bool {
	most := min(max(int64(b.nodes.live)/batchesPerFile, minBatchPages)*b.pageSize, maxBatchBytes)
	size := b.changedBytes
	if b.pass.repacks {
		size = min(size, b.owedBytes+b.createdBytes)
	}
	return b.overflowed || b.changes >= b.mostChanges || size >= most
}

// endBefore ends the batch at the leaf with the given key. The keys are copied,
// because the commit frees the pages that they are in.
func (b *batch) endBefore(key []byte) {
	for _, name := range b.buckets {
		b.resumeAt = append(b.resumeAt, slices.Clone(name))
	}
	b.resumeAt = append(b.resumeAt, slices.Clone(key))
}

// undo gives back the pages that a batch has taken and will not commit.
func (b *batch) undo() {
	for _, node := range b.created {
		if !node.planned {
			b.space.release(node.extent)
		}
	}
}
