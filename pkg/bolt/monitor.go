package bolt

import (
	"context"
	"errors"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/pack"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

// Monitor measures a bbolt file that another process may be writing. It holds no lock, writes
// nothing, and never reports damage. It reads each leaf between two of the owner's commits, so
// its figures are exact for each range of keys, though not all for the same moment.
type Monitor struct{ store *ClosedStore }

// Monitor returns a Monitor of the same file, for the same destination.
func (s *ClosedStore) Monitor() *Monitor { return &Monitor{s} }

// InUse reports whether a process has the file open for writing.
func (m *Monitor) InUse() bool {
	src, err := openFile(m.store.path, toInspect)
	if err != nil {
		return false
	}
	defer src.close()
	return src.isLocked(disk.Shared)
}

// with runs use on the open file.
func (m *Monitor) with(ctx context.Context, use func(*source, *page.Live) error) error {
	src, err := openFile(m.store.path, toInspect)
	if err != nil {
		return err
	}
	defer src.close()
	live, err := page.OpenLive(ctx, src.file)
	if err != nil {
		return err
	}
	return use(src, live)
}

// sizesOfLive ends a sizer's layout, and returns the sizes of the file as it is now.
func (s *source) sizesOfLive(live *page.Live, sizer *pack.Sizer) (sizes, error) {
	plan, err := sizer.Plan()
	if err != nil {
		return sizes{}, err
	}
	if s.info, err = s.file.Stat(); err != nil {
		return sizes{}, err
	}
	size := sizesOf(live.Meta, s.info, plan)
	size.ownerRuns = s.isLocked(disk.Shared)
	return size, nil
}

// holeNote says that much of a running owner's file is a hole, or is empty if it is not.
func holeNote(size sizes) string {
	hole := size.length - size.occupied
	if !size.ownerRuns || hole <= size.length/4 {
		return ""
	}
	return humanize.Bytes(uint64(hole)) + " of its length is a hole that its owner keeps to grow into, which takes no disk and does not count towards a minimum of garbage"
}

// Estimate predicts what Compact would do once no process has the file open.
func (m *Monitor) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	estimate, refusal, err := m.estimate(ctx, req)
	estimate.SetRefusal(refusal)
	return estimate, err
}

// estimate returns the figures of a job, and the error with which it would be refused.
func (m *Monitor) estimate(ctx context.Context, req store.Request) (estimate store.Estimate, refusal, err error) {
	if req, err = req.Normalize(); err != nil {
		return estimate, nil, err
	}
	err = m.with(ctx, func(src *source, live *page.Live) error {
		sizer := pack.NewSizer(live.Meta, targetPageSize(req))
		if err := live.Walk(ctx, sizer); err != nil {
			return err
		}
		size, err := src.sizesOfLive(live, sizer)
		if err != nil {
			return err
		}
		estimate, refusal = m.store.predict(src, req, size)
		estimate.InUse = size.ownerRuns
		estimate.Note = holeNote(size)
		return nil
	})
	return estimate, refusal, err
}

// pictureSizer is a sizer that also draws the pages.
type pictureSizer struct {
	*pack.Sizer
	picture *picture
}

func (p pictureSizer) Page(u page.Usage) {
	p.Sizer.Page(u)
	p.picture.add(u)
}

// Inspect describes the file.
func (m *Monitor) Inspect(ctx context.Context) (info store.Info, err error) {
	err = m.with(ctx, func(src *source, live *page.Live) error {
		sizer := pictureSizer{pack.NewSizer(live.Meta, 0), newPicture(src.info.Size(), int64(live.PageSize))}
		if err := live.Walk(ctx, sizer); err != nil {
			return err
		}
		size, err := src.sizesOfLive(live, sizer.Sizer)
		if err != nil {
			return err
		}
		info = describe(size, sizer.picture)
		info.InUse = size.ownerRuns
		if note := holeNote(size); note != "" {
			info.Notes = append(info.Notes, note)
		}
		if _, err := src.whyInPlace(false); errors.Is(err, store.CodeUnsupported) {
			info.Notes = append(info.Notes, err.Error())
		}
		return nil
	})
	return info, err
}
