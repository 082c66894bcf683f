package shrink

import (
	"bytes"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

var errMismatch = store.Errorf(store.CodeMismatch,
	"rewritten pages do not read back with the content of the old ones, so they were not committed and no content is lost; check the disk")

// comparison reads a batch back from the file, and compares it with the nodes that it
// replaces. It lists each side as items: what the changed nodes hold, down to their
// leaves' elements or to a subtree that both sides share. The two lists must be equal.
type comparison struct {
	tree *page.Tree
	// replaced and created hold the lengths of the changed nodes, by their first page.
	// Each is taken out when it is read.
	replaced, created map[page.ID]page.ID
	// old is a stack with the old side of each bucket that is being compared.
	old []item
}

// compare fails unless the tree at root has the content of the committed tree, has a
// shape that bbolt can go on changing, and differs from it by just the batch's nodes.
func (b *batch) compare(root page.ID) error {
	c := comparison{tree: b.tree, old: b.oldItems[:0], replaced: map[page.ID]page.ID{}, created: map[page.ID]page.ID{}}
	for _, node := range b.replaced {
		c.replaced[node.start] = node.pages
	}
	for _, node := range b.created {
		c.created[node.start] = node.pages
	}
	distinct := len(c.replaced) == len(b.replaced) && len(c.created) == len(b.created)
	equal := false
	err := page.Guard(func() error {
		equal = c.sameBucket(b.tree.Root, root)
		return nil
	})
	b.oldItems = c.old
	if err != nil || !distinct || !equal || len(c.replaced) > 0 || len(c.created) > 0 {
		return errMismatch
	}
	return nil
}

func (c *comparison) sameBucket(oldRoot, newRoot page.ID) bool {
	first := len(c.old)
	defer func() { c.old = c.old[:first] }()
	sound := c.list(oldRoot, false, func(it item) bool {
		c.old = append(c.old, it)
		return true
	})
	next, end := first, len(c.old)
	return sound && c.list(newRoot, true, func(it item) bool {
		next++
		return next <= end && c.sameItem(c.old[next-1], it)
	}) && next == end
}

func (c *comparison) sameItem(was, is item) bool {
	// A subtree that has become a bucket's root has no key.
	sameKey := bytes.Equal(was.Key, is.Key) || is.height > 0 && is.Key == nil
	switch {
	case !sameKey || was.height != is.height || was.Child != is.Child || was.Flags != is.Flags:
		return false
	case was.NestedRoot() == is.NestedRoot():
		return bytes.Equal(was.Value, is.Value)
	}
	return was.NestedRoot() != 0 && bytes.Equal(is.Value, page.BucketValue(is.NestedRoot(), was.Sequence())) &&
		c.sameBucket(was.NestedRoot(), is.NestedRoot())
}

// list visits the items of one side of a bucket while visit returns true. It reports
// whether it reached the end.
func (c *comparison) list(root page.ID, isNew bool, visit func(item) bool) bool {
	height, err := c.tree.Height(root)
	return err == nil && c.listSubtree(item{page.Element{Child: root}, height}, isNew, visit)
}

func (c *comparison) listSubtree(link item, isNew bool, visit func(item) bool) bool {
	changed := c.replaced
	if isNew {
		changed = c.created
	}
	pages, isChanged := changed[link.Child]
	if link.height == 0 || !isChanged {
		return visit(link)
	}
	delete(changed, link.Child)
	p, err := nodeAt(c.tree, link.Child, link.height)
	if err != nil || len(p) != int(pages)*c.tree.PageSize || isNew && !wellShaped(p, link.Key) {
		return false
	}
	for i := range p.Count() {
		if !c.listSubtree(item{p.Element(i), link.height - 1}, isNew, visit) {
			return false
		}
	}
	return true
}

// wellShaped checks two things that bbolt's own Check does not, and without which a later
// write of the owner's would fail: a branch has two children or more, and a node's
// separator, unless it is a root, equals its first key.
func wellShaped(p page.Page, separator []byte) bool {
	if p.Kind() == page.Branch && p.Count() < 2 {
		return false
	}
	return separator == nil || p.Count() > 0 && bytes.Equal(p.Element(0).Key, separator)
}
