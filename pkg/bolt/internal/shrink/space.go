package shrink

import (
	"math/bits"
	"os"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// maxExtension is the number of free pages up to which a file that has fewer is made
// longer for the run, if the disk has room for that.
const maxExtension = 64

// freeSpace hands out the pages that may be overwritten: those that the committed
// tree does not use, and that take no further disk space when they are written.
type freeSpace struct {
	free  page.Set
	count page.ID
	// end is the number of pages in the file.
	end page.ID
	// searched maps a number of pages to the page below which no run of so many is free.
	searched map[page.ID]page.ID
	// closed is a range whose pages are not handed out while it is being emptied.
	// Its free pages are in withheld.
	closed   extent
	withheld []page.ID
}

// findFreeSpace finds the free pages among the first pages of f. Pages in holes count
// only as far as spare bytes allow. Extension is the number of pages, also counted as
// free, by which the caller must make the file longer.
func findFreeSpace(f *os.File, nodes *nodeIndex, pages page.ID, pageSize, spare int64) (_ *freeSpace, extension page.ID, err error) {
	sparePages := page.ID(spare / pageSize)
	// The space is taken before a page counts as free. The disk's own figure may be too
	// high, as under a quota, and another program may fill the disk during the run.
	allocate := func(first, count page.ID) page.ID {
		count = min(count, sparePages)
		if count == 0 || !disk.Allocate(f, int64(first)*pageSize, int64(count)*pageSize) {
			return 0
		}
		sparePages -= count
		return count
	}
	inHole := page.NewSet(nodes.capacity)
	err = disk.EachHole(f, func(from, to int64) {
		first := min(page.ID(from/pageSize), pages)
		end := min(page.ID((to+pageSize-1)/pageSize), pages)
		for id := first + allocate(first, end-first); id < end; id++ {
			inHole.Add(id)
		}
	})
	if err != nil {
		return nil, 0, err
	}
	space := &freeSpace{free: page.NewSet(nodes.capacity), end: pages, searched: map[page.ID]page.ID{}}
	for id := page.FirstData; id < pages; id++ {
		if !nodes.used.Has(id) && !inHole.Has(id) {
			space.release(extent{id, 1})
		}
	}
	extension = allocate(pages, maxExtension-min(space.count, maxExtension))
	space.end += extension
	space.release(extent{pages, extension})
	return space, extension, nil
}

// release makes the pages of e available.
func (s *freeSpace) release(e extent) {
	for id := e.start; id < e.end(); id++ {
		if id >= s.closed.start && id < s.closed.end() {
			s.withheld = append(s.withheld, id)
		} else {
			s.free.Add(id)
			s.count++
		}
	}
	clear(s.searched)
}

// take hands out the pages of e, which are free.
func (s *freeSpace) take(e extent) {
	for id := e.start; id < e.end(); id++ {
		s.free.Remove(id)
	}
	s.count -= e.pages
}

// lowest finds the lowest run of so many free pages.
func (s *freeSpace) lowest(pages page.ID) (_ extent, found bool) {
	start := s.searched[pages]
	for {
		run := s.nextRun(start, pages)
		if run.pages == 0 || run.pages == pages {
			s.searched[pages] = run.start
			return run, run.pages > 0
		}
		start = run.end()
	}
}

// nextRun finds the first free pages at or after from, and at most so many. At the end
// of the file it gives an empty extent.
func (s *freeSpace) nextRun(from, most page.ID) extent {
	for from < s.end {
		if word := s.free[from/64] >> (from % 64); word != 0 {
			run := extent{start: from + page.ID(bits.TrailingZeros64(word))}
			for run.pages < most && s.free.Has(run.end()) {
				run.pages++
			}
			return run
		}
		from += 64 - from%64
	}
	return extent{start: s.end}
}

// close keeps the pages of e from being handed out, until open is called.
func (s *freeSpace) close(e extent) {
	s.closed = e
	for id := e.start; id < min(e.end(), s.end); id++ {
		if s.free.Has(id) {
			s.take(extent{id, 1})
			s.withheld = append(s.withheld, id)
		}
	}
}

func (s *freeSpace) open() {
	s.closed = extent{}
	for _, id := range s.withheld {
		s.release(extent{id, 1})
	}
	s.withheld = nil
}
