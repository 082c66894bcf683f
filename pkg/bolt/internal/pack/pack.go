// Package pack copies one state of a bbolt file into a new, dense file. It
// writes leaves in key order and branches above them, each page once, and so
// runs at about the speed of the disk.
package pack

import (
	"cmp"
	"context"
	"os"

	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// Options adjust a copy. The zero Options keep the page size and run at full
// speed.
type Options struct {
	PageSize int
	Pacer    *ratelimit.Pacer
	// Chunk is the most bytes in one write, and so between two calls of Pacer
	// and OnWrite. It defaults to MaxChunk.
	Chunk int
	// OnWrite is told the length of each write, on the caller's goroutine.
	OnWrite func(n int64)
	// WriteBehind lets a second core write one chunk while the next is built.
	WriteBehind bool
}

// MaxChunk is the largest useful write.
const MaxChunk = 1 << 20

// Plan is what a copy will be.
type Plan struct {
	// Meta describes the copy exactly.
	Meta page.Meta
	// Content is the summed length of all keys, values and bucket names.
	Content int64
	// Used are the pages of the source that hold the content.
	Used page.Set
	// InUse is the size of those pages.
	InUse int64
}

// Measure checks src and lays out its copy, writing nothing. A pageSize of 0
// keeps the source's. onPage, which may be nil, is told of each source page.
func Measure(ctx context.Context, src *page.Tree, pageSize int, onPage func(page.Usage)) (Plan, error) {
	return build(ctx, src, pageSize, nil, onPage)
}

// Copy writes src into the empty file dst, and does not sync it. The copy keeps
// the transaction id, and has a stored freelist if the source has.
func Copy(ctx context.Context, dst *os.File, src *page.Tree, opts Options) (page.Meta, error) {
	out := newWriter(ctx, dst, opts)
	plan, err := build(ctx, src, opts.PageSize, out, nil)
	if err == nil {
		err = out.flush()
	}
	if err = cmp.Or(err, out.wait()); err != nil {
		return page.Meta{}, err
	}
	// The meta pages come last, so that an unfinished copy is not a store.
	return plan.Meta, plan.Meta.Write(dst)
}

func build(ctx context.Context, src *page.Tree, pageSize int, out *writer, onPage func(page.Usage)) (Plan, error) {
	meta := src.Meta
	if pageSize != 0 {
		meta.PageSize = pageSize
	}
	b := newBuilder(int64(meta.PageSize), out)
	used, err := src.Walk(ctx, b, onPage)
	if err != nil {
		return Plan{}, err
	}
	// The last pages still refer to the source's map.
	err = page.Guard(func() (err error) {
		meta, err = b.finish(meta)
		return err
	})
	if err != nil {
		return Plan{}, err
	}
	return Plan{Meta: meta, Content: b.content, Used: used, InUse: used.Count() * int64(src.PageSize)}, nil
}
