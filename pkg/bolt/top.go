package bolt

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/bolt/internal/pack"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/internal/top"
	"github.com/tamp/tamp/pkg/store"
)

// maxPathLength is the length to which a bucket's path is cut, in its middle.
const maxPathLength = 400

// Top returns the n buckets that take the most space, the largest first. A bucket includes
// those that are nested in it, and its name is their path with slashes. Free pages belong to
// no bucket. n is at most store.MaxTop.
func (m *Monitor) Top(ctx context.Context, n int) ([]store.Part, error) {
	if err := top.Check(n); err != nil {
		return nil, err
	}
	ranking := bucketRanking{limit: n}
	err := m.with(ctx, func(_ *source, live *page.Live) error {
		ranking.Sizer = pack.NewSizer(live.Meta, 0)
		return live.Walk(ctx, &ranking)
	})
	if err != nil {
		return nil, err
	}
	ranking.trim()
	return ranking.largest, nil
}

// bucketRanking is a sizer that keeps the largest buckets.
type bucketRanking struct {
	*pack.Sizer
	limit   int
	open    []openBucket
	largest []store.Part
}

// openBucket is a bucket that is being walked, with the sizer's sizes at its start.
type openBucket struct {
	path          string
	inUse, packed int64
}

func (r *bucketRanking) Enter(name []byte, sequence uint64) (bool, error) {
	bucket := openBucket{path: strings.ReplaceAll(text.Escape(name), "/", `\x2f`)}
	if len(r.open) > 0 {
		bucket.path = r.open[len(r.open)-1].path + "/" + bucket.path
	}
	bucket.path = text.Clip(bucket.path, maxPathLength)
	bucket.inUse, bucket.packed = r.Sizes()
	r.open = append(r.open, bucket)
	return r.Sizer.Enter(name, sequence)
}

func (r *bucketRanking) Leave() error {
	bucket := r.open[len(r.open)-1]
	r.open = r.open[:len(r.open)-1]
	_, open := r.Sizes()
	if err := r.Sizer.Leave(); err != nil {
		return err
	}
	inUse, packed := r.Sizes()
	inUse -= bucket.inUse
	if inUse == 0 { // An inline bucket has no pages, and its parent's last one is not its own.
		packed = open
	}
	part := store.Part{Name: bucket.path, Bytes: packed - bucket.packed}
	if inUse > 0 {
		part.Bytes = min(part.Bytes, inUse)
		part.Garbage = inUse - part.Bytes
	}
	r.largest = append(r.largest, part)
	if len(r.largest) >= 2*r.limit {
		r.trim()
	}
	return nil
}

// trim sorts the buckets, and drops those beyond the limit.
func (r *bucketRanking) trim() {
	slices.SortFunc(r.largest, func(a, b store.Part) int {
		return cmp.Or(cmp.Compare(b.Bytes+b.Garbage, a.Bytes+a.Garbage), cmp.Compare(a.Name, b.Name))
	})
	r.largest = r.largest[:min(len(r.largest), r.limit)]
}
