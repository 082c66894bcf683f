package bolt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

// Inspect describes the file, changing nothing; permission to read it is
// enough. The figures are exact whatever the second argument asks, because only
// the pages themselves tell how full they are.
func (s *ClosedStore) Inspect(ctx context.Context, _ bool) (store.Info, error) {
	var info store.Info
	err := s.with(ctx, toInspect, func(src *source) error {
		picture := newPicture(src.info.Size(), int64(src.tree.PageSize))
		plan, err := src.scan(ctx, 0, picture.add)
		if err != nil {
			return err
		}
		info = describe(src.sizes(plan), picture)
		info.Exact = true
		info.Notes = src.notes(ctx)
		return nil
	})
	return info, err
}

// describe returns the description of a file with the given sizes and pages.
func describe(size sizes, picture *picture) store.Info {
	info := store.Info{
		Engine:      store.Bolt,
		Format:      page.Version,
		Layout:      store.Layout{PageSize: size.pageSize},
		Size:        size.length,
		Reclaimable: size.garbage(),
		Pages:       picture.pages(),
	}
	if skipReason(store.Request{Mode: store.Reclaim}, size) == "" {
		info.Reclaimable = size.length - size.packed // the hole at the end goes too
	}
	return info
}

func (s *source) notes(ctx context.Context) []string {
	var notes []string
	_, err := s.whyInPlace(false)
	if err := cmp.Or(s.checkTail(ctx), err); errors.Is(err, store.CodeUnsupported) {
		notes = append(notes, err.Error())
	}
	if s.tree.Shrinking != page.NotShrinking {
		notes = append(notes, "shrinking it in place was interrupted; no content is lost, and the next compaction goes on from there")
	}
	if left, err := os.Lstat(swap.TempPath(s.path)); err == nil && left.Mode().IsRegular() {
		notes = append(notes, fmt.Sprintf("an interrupted run left %s in %s; the next compaction removes it",
			humanize.Bytes(uint64(left.Size())), left.Name()))
	}
	return notes
}

// picture adds up the live bytes in equal stretches of a file.
type picture struct {
	size, pageSize int64
	used           int64 // bytes of pages that hold anything
	live           []int64
}

func newPicture(size, pageSize int64) *picture {
	p := &picture{size: size, pageSize: pageSize, live: make([]int64, min(64, size/pageSize))}
	p.add(page.Usage{Length: 2 * pageSize, Live: 2 * pageSize}) // the meta pages
	return p
}

// border is the offset at which stretch i starts.
func (p *picture) border(i int64) int64 {
	n := int64(len(p.live))
	return (i*p.size + n - 1) / n
}

// add counts a page. It leaves out what a running owner has added beyond the picture's end.
func (p *picture) add(u page.Usage) {
	p.used = min(p.used+u.Length, p.size)
	for from, end := u.Offset, min(u.Offset+u.Live, p.size); from < end; {
		i := from * int64(len(p.live)) / p.size
		to := min(end, p.border(i+1))
		p.live[i] += to - from
		from = to
	}
}

func (p *picture) pages() *store.Pages {
	pages := &store.Pages{Total: p.size / p.pageSize, Free: (p.size - p.used) / p.pageSize}
	for i, live := range p.live {
		pages.Fill = append(pages.Fill, min(float64(live)/float64(p.border(int64(i)+1)-p.border(int64(i))), 1))
	}
	return pages
}
