package shrink

import "github.com/tamp/tamp/pkg/bolt/internal/page"

const (
	// worthMergingShare is the share of its pages that merging a branch's children must
	// save. It keeps the file within 2% of a copy, and spares what is already dense.
	worthMergingShare = 0.015
	// maxRepackPasses bounds the passes, of which one is enough unless free pages are short.
	maxRepackPasses = 8
)

// repack merges nodes that are partly empty. It goes again if a pass had to leave some
// out, and has freed pages that may now make room for them.
func (s *shrinker) repack() error {
	for range maxRepackPasses {
		before := s.nodes.live
		incomplete, err := s.run(pass{repacks: true})
		if err != nil || !incomplete || s.nodes.live >= before {
			return err
		}
	}
	return nil
}

// worthMerging lays out the children of a branch, from the first given one on, as a
// copy would, and reports whether that takes fewer pages than they do now.
func (b *batch) worthMerging(branch page.Page, first int, v visit) (bool, error) {
	var now, packed int64
	count, size := 0, int64(page.HeaderSize)
	for i := first; i < branch.Count(); i++ {
		child, err := nodeAt(b.tree, branch.Element(i).Child, v.height-1)
		if err != nil {
			return false, err
		}
		now += int64(len(child))
		for j := range child.Count() {
			e := child.Element(j)
			if page.Full(b.pageSize, count, size, e.Size()) {
				packed += page.PagesFor(size, b.pageSize) * b.pageSize
				count, size = 0, page.HeaderSize
			}
			count++
			size += e.Size()
		}
	}
	// The last node is filled up from the next branch's children, unless this branch is a
	// bucket's root, or the node is full already.
	last := page.PagesFor(size, b.pageSize) * b.pageSize
	if v.link.Key != nil && size*4 < last*3 {
		last = min(last, size+size/8)
	}
	return float64(packed+last) <= (1-worthMergingShare)*float64(now), nil
}

// roomWhenPacked estimates the room that a leaf's elements take in nodes that are
// nearly nine tenths full.
func roomWhenPacked(leaf page.Page) (size int64) {
	for i := range leaf.Count() {
		e := leaf.Element(i)
		size += e.Size()
	}
	return min(size+size/7, int64(len(leaf)))
}
