package shrink

import "github.com/tamp/tamp/pkg/bolt/internal/page"

const (
	// wasteDivisor makes a sixtieth of the file the free pages that may stay in it.
	// Closing the last gaps between long nodes would mean writing most of them again.
	wasteDivisor = 60
	// maxRounds bounds each loop in this file. Real files need fewer than ten rounds.
	maxRounds = 100
)

// moveDown moves the nodes towards the start of the file, so that its end is free.
func (s *shrinker) moveDown() error {
	excess, err := s.fillGaps()
	// Long nodes are left over when the gaps are all too short for them. Emptying a
	// window makes one long gap.
	for round := 0; err == nil && round < maxRounds && excess > s.toleratedWaste(); round++ {
		before := excess
		if err := s.emptyWindow(); err != nil {
			return err
		}
		if excess, err = s.fillGaps(); excess+s.toleratedWaste()/4 >= before {
			break
		}
	}
	if err != nil {
		return err
	}
	return s.lowerRemainder()
}

func (s *shrinker) toleratedWaste() page.ID { return max(s.nodes.live/wasteDivisor, 2) }

// idealEnd is where the file would end if no page that can be written were free.
func (s *shrinker) idealEnd() page.ID {
	id := page.FirstData
	for left := s.nodes.live; left > 0; id++ {
		if s.nodes.used.Has(id) || s.space.free.Has(id) {
			left--
		}
	}
	return id
}

// excess is the number of pages in use past the ideal end.
func (s *shrinker) excess() (pages page.ID) {
	end := s.idealEnd()
	s.nodes.endingAfter(end, func(node extent) { pages += node.end() - max(node.start, end) })
	return pages
}

// fillGaps moves nodes from past the ideal end to before it, until that gains no more.
// It takes several passes, since each also writes the moved nodes' ancestors anew. It
// returns the excess that is left.
func (s *shrinker) fillGaps() (page.ID, error) {
	excess := s.excess()
	for round := 0; round < maxRounds && excess > 0; round++ {
		end := s.idealEnd()
		p := pass{planned: s.planLongLeaves(end)}
		p.selects = func(node extent) bool {
			_, isPlanned := p.planned[node.start]
			return isPlanned || node.end() > end && s.fitsBefore(node, end)
		}
		_, err := s.run(p)
		for _, unused := range p.planned {
			s.releasePlaces(unused)
		}
		before := excess
		if excess = s.excess(); err != nil || excess >= before {
			return excess, err
		}
	}
	return excess, nil
}

// fitsBefore reports whether a run of free pages before limit holds the node.
func (s *shrinker) fitsBefore(node extent, limit page.ID) bool {
	place, found := s.space.lowest(node.pages)
	return found && place.end() <= limit
}

// emptyWindow moves every node out of a stretch before the ideal end, so that its gaps
// become one. The stretch starts where the gaps before it amount to half the tolerated
// waste, and is no longer than the free pages can make room for.
func (s *shrinker) emptyWindow() error {
	gap := s.space.nextRun(0, 1)
	for range s.toleratedWaste() / 2 {
		gap = s.space.nextRun(gap.end(), 1)
	}
	end := s.idealEnd() + s.toleratedWaste()/2
	if gap.start >= end {
		return nil
	}
	window := extent{gap.start, min(end-gap.start, s.space.count-min(s.space.count/4, minBatchPages))}
	return s.empty(window)
}

// empty moves the nodes that lie in a window, wholly or in part, to other pages.
func (s *shrinker) empty(window extent) error {
	s.space.close(window)
	defer s.space.open()
	_, err := s.run(pass{selects: func(node extent) bool { return node.start < window.end() && node.end() > window.start }})
	return err
}

// lowerRemainder moves each node that is still past the ideal end to the lowest free
// pages, which are now mostly those just past that end.
func (s *shrinker) lowerRemainder() error {
	end := s.idealEnd()
	for range maxRounds {
		before := s.nodes.highWaterMark()
		if before <= end {
			return nil
		}
		_, err := s.run(pass{selects: func(node extent) bool { return node.end() > end && s.fitsBefore(node, node.start) }})
		if err != nil || s.nodes.highWaterMark() == before {
			return err
		}
	}
	return nil
}

// makeRoomForFreelist empties a stretch for the freelist, if no run of free pages holds
// it. That is common after a cancel, when the free pages are many and scattered.
func (s *shrinker) makeRoomForFreelist() error {
	if s.tree.Shrinking != page.ShrinkingWithFreelist {
		return nil
	}
	// The one page more is for a list that raises the high-water mark.
	pages := s.freelistPages(s.nodes.highWaterMark())
	if _, found := s.space.lowest(pages + 1); found || pages == 1 {
		return nil
	}
	return s.empty(s.cheapestWindow(pages + 1))
}

// cheapestWindow finds the stretch of so many pages that is easiest to empty.
func (s *shrinker) cheapestWindow(pages page.ID) extent {
	cost := func(id page.ID) page.ID {
		switch {
		case s.space.free.Has(id):
			return 0
		case s.nodes.starts.Has(id) && s.nodes.node(id).pages == 1:
			return 1
		}
		// A hole cannot be used, and a long node may find no other place.
		return pages + 1
	}
	var best extent
	var least, sum page.ID
	for id := page.FirstData; id < s.space.end; id++ {
		sum += cost(id)
		if id+1 < page.FirstData+pages {
			continue
		}
		start := id + 1 - pages
		if best.pages == 0 || sum < least {
			best = extent{start, pages}
			least = sum
		}
		sum -= cost(start)
	}
	return best
}
