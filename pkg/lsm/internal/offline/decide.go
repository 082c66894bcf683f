package offline

import (
	"fmt"

	"github.com/tamp/tamp/pkg/lsm/internal/engine"
	"github.com/tamp/tamp/pkg/store"
)

// garbage is dead bytes in tables and unflushed logs.
type garbage struct {
	bytes int64
	// exact is set when a scan found it; otherwise there may be much more.
	exact bool
}

// decision is what a job will do.
type decision struct {
	// skipped is why no table is rewritten, or empty.
	skipped string
	// tidy is set when the store is worth opening for its obsolete files alone.
	tidy           bool
	freed, written int64
	// need is the least free space that the job can work in.
	need int64
}

// work lists the tables that a job may rewrite. Unflushed writes could touch any.
func (s survey) work(planner engine.Planner) []engine.Table {
	if s.unflushed > 0 {
		return s.tables
	}
	return planner.Work(s.tables)
}

// reserve is the room for a new MANIFEST, its growth, and other small files.
func (s survey) reserve() int64 {
	size := int64(256 << 10)
	for _, t := range s.tables {
		size += 2 * int64(len(t.Start)+len(t.End)+64)
	}
	return size
}

// decide weighs a request against what is known of a store of size bytes.
func decide(req store.Request, planner engine.Planner, size int64, found survey, dead garbage) decision {
	work := found.work(planner)
	workSize := engine.Size(work) + found.unflushed
	deadSize := min(dead.bytes, workSize)
	share := func(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }

	var skipped string
	switch total := share(deadSize+found.obsolete, size); {
	case total < req.MinGarbage:
		return decision{skipped: fmt.Sprintf("%.1f%% garbage is below the minimum of %.4g%%", 100*total, 100*req.MinGarbage)}
	case workSize == 0 && req.Mode == store.Optimize:
		skipped = "already one sorted run"
	case req.Mode == store.Optimize:
	case workSize == 0, dead.exact && deadSize == 0:
		skipped = "no garbage to reclaim"
	case dead.exact && share(deadSize, workSize) < store.WorthRewriting:
		skipped = fmt.Sprintf("%.1f%% garbage is not worth a rewrite", 100*share(deadSize, workSize))
	}
	need := found.reserve() + found.unflushed
	if skipped == "" {
		live := 1 - share(deadSize, workSize)
		need += max(int64(float64(planner.Indivisible(work))*live)-found.obsolete, 0)
		return decision{freed: deadSize + found.obsolete, written: workSize - deadSize, need: need}
	}
	// Opening writes a MANIFEST, which must not cost more than it gains.
	if share(found.obsolete, size) >= store.WorthRewriting && found.obsolete > found.reserve() {
		return decision{skipped: skipped, tidy: true, freed: found.obsolete, need: need}
	}
	return decision{skipped: skipped}
}

func (d decision) writes() bool { return d.skipped == "" || d.tidy }
