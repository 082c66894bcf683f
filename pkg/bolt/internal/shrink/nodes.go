package shrink

import (
	"context"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// extent is a run of consecutive pages. A node, which is a leaf or a branch with its
// overflow pages, takes one extent.
type extent struct{ start, pages page.ID }

func (e extent) end() page.ID { return e.start + e.pages }

// nodeIndex says where the nodes of the committed tree are. With it a pass over the
// tree reads only the branches, and the leaves that it changes or that hold buckets.
type nodeIndex struct {
	// used has every page of every node, and starts the first page of each.
	used, starts page.Set
	// nesting has the first page of each leaf that refers to the root of a bucket.
	nesting page.Set
	// capacity is the number of pages that the sets can hold, and live that of the used ones.
	capacity, live page.ID
}

// indexNodes reads the whole tree.
func indexNodes(ctx context.Context, tree *page.Tree, capacity page.ID) (*nodeIndex, error) {
	x := &nodeIndex{used: page.NewSet(capacity), starts: page.NewSet(capacity), nesting: page.NewSet(capacity), capacity: capacity}
	return x, page.Guard(func() error { return x.addBucket(ctx, tree, tree.Root) })
}

func (x *nodeIndex) addBucket(ctx context.Context, tree *page.Tree, root page.ID) error {
	height, err := tree.Height(root)
	if err != nil {
		return err
	}
	return x.addSubtree(ctx, tree, root, height)
}

func (x *nodeIndex) addSubtree(ctx context.Context, tree *page.Tree, id page.ID, height int) error {
	p, err := nodeAt(tree, id, height)
	if err != nil {
		return err
	}
	if height > 1 && ctx.Err() != nil {
		return ctx.Err()
	}
	nests := false
	for i := range p.Count() {
		switch e := p.Element(i); {
		case height > 1:
			err = x.addSubtree(ctx, tree, e.Child, height-1)
		case e.NestedRoot() != 0:
			nests = true
			err = x.addBucket(ctx, tree, e.NestedRoot())
		}
		if err != nil {
			return err
		}
	}
	x.add(extent{id, page.ID(len(p) / tree.PageSize)}, nests)
	return nil
}

// nodeAt reads a node, and checks that it is a leaf exactly if its height is 1.
func nodeAt(tree *page.Tree, id page.ID, height int) (page.Page, error) {
	p, err := tree.Page(id)
	if err == nil && p.Kind() != kindAt(height) {
		return nil, page.Damaged("page %d is of the wrong kind for its depth", id)
	}
	return p, err
}

func kindAt(height int) page.Kind {
	if height == 1 {
		return page.Leaf
	}
	return page.Branch
}

func (x *nodeIndex) add(node extent, nests bool) {
	x.starts.Add(node.start)
	if nests {
		x.nesting.Add(node.start)
	}
	for id := node.start; id < node.end(); id++ {
		x.used.Add(id)
	}
	x.live += node.pages
}

func (x *nodeIndex) remove(node extent) {
	x.starts.Remove(node.start)
	x.nesting.Remove(node.start)
	for id := node.start; id < node.end(); id++ {
		x.used.Remove(id)
	}
	x.live -= node.pages
}

// node is the extent of the node that starts at id.
func (x *nodeIndex) node(id page.ID) extent {
	end := id + 1
	for x.used.Has(end) && !x.starts.Has(end) {
		end++
	}
	return extent{id, end - id}
}

// highWaterMark is the page after the last one in use.
func (x *nodeIndex) highWaterMark() page.ID {
	end := x.capacity
	for !x.used.Has(end - 1) {
		end--
	}
	return end
}

// endingAfter lists the nodes that lie past limit, wholly or in part.
func (x *nodeIndex) endingAfter(limit page.ID, visit func(extent)) {
	for x.used.Has(limit) && !x.starts.Has(limit) {
		limit--
	}
	for id := limit; id < x.capacity; id++ {
		if x.starts.Has(id) {
			visit(x.node(id))
		}
	}
}
