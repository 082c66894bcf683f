// Package shrink makes a bbolt file smaller within its own bytes, so that it needs
// no free disk space and no rename.
//
// It changes the file only as bbolt itself does: each batch of changes is written to
// free pages, and then committed by a meta page. So after a kill or a power loss at
// any point, the file is a sound bbolt file with all of its content. There is no
// journal. A second run finds the finished part dense, and goes on with the rest.
//
// A run has four steps:
//
//  1. It commits a state without a stored freelist, which would otherwise have to be
//     written again by every commit.
//  2. It merges half-empty pages (repack.go). Each commit frees more pages than it
//     takes, so a handful of free pages is enough to start.
//  3. It moves the pages at the end of the file into the gaps (move.go).
//  4. It stores the freelist again, lowers the high-water mark, and cuts the file.
//
// The rules that keep this safe are all in commit.go.
package shrink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// Output receives every change to the file. An *os.File is one.
type Output interface {
	io.WriterAt
	Sync() error
	Truncate(size int64) error
}

// Options adjust a run.
type Options struct {
	// Spare is the free disk space, in bytes, that the run may take for a while. It is
	// used only for holes in the file, and when the file has almost no free page.
	Spare int64
	// Pacer, which may be nil, limits the rate of writes.
	Pacer *ratelimit.Pacer
	// Chunk is the most bytes in one write, and so between two calls of Pacer and OnWrite.
	Chunk int
	// OnWrite, which may be nil, is told the length of each write.
	OnWrite func(n int64)
	// Output stands in for the file when it is changed. Only tests set it.
	Output Output
}

// Result is what a run did, also one that failed.
type Result struct {
	// Meta describes the file as the run left it.
	Meta page.Meta
	// Written is the bytes of the pages that were written.
	Written int64
}

// shrinker is one run on one file.
type shrinker struct {
	ctx      context.Context
	opts     Options
	file     *os.File
	out      Output
	pageSize int64

	// tree is the last committed state, on a map of the whole file.
	tree  *page.Tree
	nodes *nodeIndex
	space *freeSpace

	// buffer holds bytes on their way to the file.
	buffer []byte
	// items and oldItems are stacks that every batch and every comparison uses again.
	items, oldItems []item
	written         int64
	// committed is what the newer meta page holds, unless another process has written it.
	committed page.Meta
	// uncertain is set when writing a meta page has failed, or another process has written
	// one. Either state may then be the durable one, so no page is known to be free.
	uncertain bool
}

// Run shrinks f, whose newest state is checked. The caller has opened f for writing, holds
// its exclusive lock, and has checked every page with Tree.Walk. Afterwards the caller may
// only close that tree.
//
// After a cancel or an error Run still stores the freelist and cuts off what is free
// by then, if it safely can.
func Run(ctx context.Context, f *os.File, checked *page.Tree, opts Options) (Result, error) {
	s := &shrinker{ctx: ctx, opts: opts, file: f, out: opts.Output, pageSize: int64(checked.PageSize), committed: checked.Meta}
	if s.out == nil {
		s.out = f
	}
	if err := s.begin(checked); err != nil {
		return Result{Meta: checked.Meta}, errors.Join(err, s.unmap())
	}
	err := page.Guard(s.repack)
	if err == nil {
		err = page.Guard(s.moveDown)
	}
	// A cancel does not stop the rest, since the older boltdb/bolt cannot open a file
	// without a freelist.
	s.ctx = context.WithoutCancel(ctx)
	s.opts.Pacer = nil
	if err == nil || errors.Is(err, ctx.Err()) {
		err = errors.Join(err, page.Guard(s.makeRoomForFreelist))
	}
	if !s.uncertain {
		if errEnd := page.Guard(s.end); errEnd != nil {
			err = errors.Join(err, fmt.Errorf("cut the file: %w", errEnd))
		}
	}
	result := Result{Meta: s.tree.Meta, Written: s.written}
	return result, errors.Join(err, s.unmap())
}

func (s *shrinker) unmap() error {
	if s.tree == nil {
		return nil
	}
	return s.tree.Close()
}

// begin finds the free pages, and commits a state in which all of the file is
// below the high-water mark and no freelist is stored.
func (s *shrinker) begin(checked *page.Tree) (err error) {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	working := checked.Meta
	working.Pages = page.ID(info.Size() / s.pageSize)
	capacity := working.Pages + maxExtension
	if s.nodes, err = indexNodes(s.ctx, checked, capacity); err != nil {
		return err
	}
	var extension page.ID
	if s.space, extension, err = findFreeSpace(s.file, s.nodes, working.Pages, s.pageSize, s.opts.Spare); err != nil {
		return err
	}
	working.Pages += extension
	mapped := false
	if extension == 0 {
		s.tree, mapped = checked.Widen(working)
	} else if err := s.truncate(working.Size()); err != nil {
		return err
	}
	if !mapped {
		if s.tree, err = page.Map(s.file, working); err != nil {
			return err
		}
	}
	// An owner that was killed may have left its last meta page unsynced. The pages
	// that are free by that meta page would then still be in use after a power loss.
	if err := s.out.Sync(); err != nil {
		return err
	}
	working.Shrinking = page.ShrinkingWithoutFreelist
	if checked.StoresFreelist() {
		working.Shrinking = page.ShrinkingWithFreelist
	}
	working.Freelist = page.NoFreelist
	return s.commitMeta(working)
}
