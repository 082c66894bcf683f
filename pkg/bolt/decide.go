package bolt

import (
	"fmt"
	"io/fs"

	"github.com/dustin/go-humanize"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/pack"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

// sizes are the facts that decide whether a file is rewritten.
type sizes struct {
	pageSize int
	// length is the file's. occupied leaves out the hole of up to 16 MB that
	// bbolt keeps at the end to grow into: dropping that frees no disk.
	length, occupied int64
	// packed is the length of the copy.
	packed int64
	// inUse is the size of the pages that hold the content.
	inUse int64
	// interrupted is set when a run that shrank the file in place did not finish.
	interrupted bool
	// ownerRuns is set when the file was measured beside its owner.
	ownerRuns bool
}

func sizesOf(meta page.Meta, info fs.FileInfo, plan pack.Plan) sizes {
	return sizes{
		pageSize:    meta.PageSize,
		length:      info.Size(),
		occupied:    min(info.Size(), max(meta.Size(), disk.Allocated(info))),
		packed:      plan.Meta.Size(),
		inUse:       plan.InUse,
		interrupted: meta.Shrinking != page.NotShrinking,
	}
}

func (s sizes) garbage() int64 { return max(s.occupied-s.packed, 0) }

// targetPageSize is the page size that req asks for, or 0 to keep it.
func targetPageSize(req store.Request) int {
	if req.Mode == store.Migrate {
		return req.Layout.PageSize
	}
	return 0
}

// skipReason is the reason to leave the file alone, or empty to rewrite it.
func skipReason(req store.Request, s sizes) string {
	// The minimum goes by lengths, as every figure that a user could choose it from does.
	share := float64(max(s.length-s.packed, 0)) / float64(s.length)
	if s.ownerRuns {
		// An owner adds the hole at the end again when it starts. Counting that would have the
		// owner of a small file stopped again and again.
		share = float64(s.garbage()) / float64(s.occupied)
	}
	switch {
	case req.Mode == store.Migrate && (req.Layout.PageSize == 0 || req.Layout.PageSize == s.pageSize):
		return fmt.Sprintf("nothing to migrate: the page size stays %s", humanize.IBytes(uint64(s.pageSize)))
	case req.Mode == store.Migrate, s.interrupted:
		return ""
	case req.Mode == store.Reclaim && float64(s.garbage()) < store.WorthRewriting*float64(s.occupied):
		return fmt.Sprintf("already dense: repacking would free %s", humanize.Bytes(uint64(s.garbage())))
	case share < req.MinGarbage:
		return fmt.Sprintf("%.1f%% is garbage, less than the minimum of %.4g%%", 100*share, 100*req.MinGarbage)
	case s.packed > s.length:
		return "already dense: repacking would make the file larger"
	}
	return ""
}

// scratchFor is the free space that a copy needs, with the file system's own
// records of it.
func scratchFor(packed int64) int64 { return packed + packed/1000 + 16<<10 }

// estimateOf is the estimate for a job by method m, beside whose copy reserve bytes must
// stay free. Refusal is what the checks have found against the job, or nil.
func estimateOf(req store.Request, s sizes, m method, reserve int64, refusal error) store.Estimate {
	estimate := store.Estimate{Before: s.length, Live: min(s.packed, s.length), FreeDisk: m.free}
	if skipReason(req, s) == "" {
		estimate.Freed, estimate.Written = s.length-s.packed, s.packed
		estimate.InPlace = m.whyInPlace != ""
		if !estimate.InPlace {
			estimate.Scratch = scratchFor(s.packed) + reserve
		}
	}
	if refusal == nil && estimate.Scratch > m.free {
		refusal = &store.NoSpaceError{Need: estimate.Scratch, Free: m.free}
	}
	estimate.SetRefusal(refusal)
	return estimate
}
