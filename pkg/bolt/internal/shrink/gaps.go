package shrink

import (
	"cmp"
	"slices"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// piece is some consecutive elements of a long leaf, which move into a leaf of their own.
type piece struct {
	count int
	// extent has the number of pages that the piece takes, and its place if it has one.
	extent
}

func (p piece) hasPlace() bool { return p.start != 0 }

func (s *shrinker) releasePlaces(pieces []piece) {
	for _, p := range pieces {
		if p.hasPlace() {
			s.space.release(p.extent)
		}
	}
}

// planLongLeaves finds places before end for the leaves of several pages that lie past it,
// and takes those places out of the free space. The longest piece chooses first, and each
// takes the shortest gap that holds it. Otherwise short nodes would use up the long gaps.
func (s *shrinker) planLongLeaves(end page.ID) map[page.ID][]piece {
	planned := map[page.ID][]piece{}
	var all []*piece
	s.nodes.endingAfter(end, func(node extent) {
		if node.pages == 1 {
			return
		}
		if p, err := s.tree.Page(node.start); err == nil && p.Kind() == page.Leaf {
			pieces := s.piecesOf(p)
			planned[node.start] = pieces
			for i := range pieces {
				all = append(all, &pieces[i])
			}
		}
	})
	slices.SortStableFunc(all, func(a, b *piece) int { return cmp.Compare(b.pages, a.pages) })
	gaps := gapsByLength{starts: map[page.ID][]page.ID{}}
	for gap := s.space.nextRun(0, end); len(all) > 0 && gap.start < end; gap = s.space.nextRun(gap.end(), end) {
		gaps.add(extent{gap.start, min(gap.end(), end) - gap.start})
	}
	for _, p := range all {
		// Some pages must stay free for the ancestors of the leaves that move.
		if s.space.count < p.pages+min(s.space.count/2, minBatchPages) {
			continue
		}
		if place, found := gaps.take(p.pages); found {
			s.space.take(place)
			p.extent = place
		}
	}
	for start, pieces := range planned {
		if !slices.ContainsFunc(pieces, piece.hasPlace) {
			delete(planned, start)
		}
	}
	return planned
}

// piecesOf cuts a leaf as a copy would, because shorter nodes fill the gaps better. It
// keeps the leaf whole where the pieces would take over 2% more pages.
func (s *shrinker) piecesOf(leaf page.Page) []piece {
	pieces, size := []piece{{}}, int64(page.HeaderSize)
	var total page.ID
	for i := range leaf.Count() {
		e, last := leaf.Element(i), &pieces[len(pieces)-1]
		if page.Full(s.pageSize, last.count, size, e.Size()) {
			total += last.pages
			pieces, size = append(pieces, piece{}), page.HeaderSize
			last = &pieces[len(pieces)-1]
		}
		size += e.Size()
		last.count++
		last.pages = page.ID(page.PagesFor(size, s.pageSize))
	}
	total += pieces[len(pieces)-1].pages
	if whole := page.ID(int64(len(leaf)) / s.pageSize); total > whole+whole/50 || total == 0 {
		return []piece{{count: leaf.Count(), extent: extent{pages: whole}}}
	}
	return pieces
}

// gapsByLength finds the shortest run of free pages that holds a node.
type gapsByLength struct {
	// lengths is sorted, and has each length for which starts has a gap.
	lengths []page.ID
	starts  map[page.ID][]page.ID
}

func (g *gapsByLength) add(gap extent) {
	if gap.pages == 0 {
		return
	}
	if i, known := slices.BinarySearch(g.lengths, gap.pages); !known {
		g.lengths = slices.Insert(g.lengths, i, gap.pages)
	}
	g.starts[gap.pages] = append(g.starts[gap.pages], gap.start)
}

func (g *gapsByLength) take(pages page.ID) (_ extent, found bool) {
	i, _ := slices.BinarySearch(g.lengths, pages)
	if i == len(g.lengths) {
		return extent{}, false
	}
	length := g.lengths[i]
	start := g.starts[length][0]
	g.starts[length] = g.starts[length][1:]
	if len(g.starts[length]) == 0 {
		g.lengths = slices.Delete(g.lengths, i, i+1)
	}
	g.add(extent{start + pages, length - pages})
	return extent{start, pages}, true
}
