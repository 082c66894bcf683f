package page

import (
	"bytes"
	"context"
	"slices"

	"github.com/tamp/tamp/pkg/store"
)

// Changes receives what turns one state into another, in key order, starting
// inside the root bucket. Enter creates the bucket if it is absent.
type Changes interface {
	Visitor
	Delete(key []byte) error
	DeleteBucket(name []byte) error
}

// Diff gives the changes from one state of a file to a later one. The earlier
// must have been pinned ever since. bbolt then cannot have reused its pages, so a
// page that both share holds the same, and only the others need reading.
func Diff(ctx context.Context, earlier, later *Tree, to Changes) error {
	d := differ{ctx: ctx, trees: [2]*Tree{earlier, later}, to: to, budget: uint64(earlier.Pages + later.Pages)}
	return Guard(func() error { return d.bucket([2]root{{id: earlier.Root}, {id: later.Root}}, 0) })
}

type differ struct {
	ctx   context.Context
	trees [2]*Tree
	to    Changes
	// budget is the pages that may still be read. Only damage leads to one twice.
	budget uint64
}

// root is where a bucket's tree starts. The zero root is an empty bucket.
type root struct {
	id     ID
	inline Page
}

func rootOf(value []byte) root {
	return root{id: ID(order.Uint64(value)), inline: Page(value[BucketHeaderSize:])}
}

func (d *differ) bucket(roots [2]root, depth int) error {
	if depth > MaxDepth {
		return store.Errorf(store.CodeUnsupported, "buckets are nested more than %d deep", MaxDepth)
	}
	leaves, err := d.unsharedLeaves(roots)
	if err != nil {
		return err
	}
	// A key is in one leaf of each state, so no key of a shared leaf is in these.
	earlier, later := entries{leaves: leaves[0]}, entries{leaves: leaves[1]}
	was, is := earlier.next(), later.next()
	for n := 1; was.key != nil || is.key != nil; n++ {
		switch sign := bytes.Compare(was.key, is.key); {
		case is.key == nil, was.key != nil && sign < 0:
			err, was = d.change(was, entry{}, depth), earlier.next()
		case was.key == nil, sign > 0:
			err, is = d.change(entry{}, is, depth), later.next()
		default:
			err, was, is = d.change(was, is, depth), earlier.next(), later.next()
		}
		if err == nil && n%256 == 0 {
			err = d.ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// change handles one key. The zero entry stands for its absence.
func (d *differ) change(was, is entry, depth int) error {
	if was.key != nil && (is.key == nil || was.isBucket != is.isBucket) {
		remove := d.to.Delete
		if was.isBucket {
			remove = d.to.DeleteBucket
		}
		if err := remove(was.key); err != nil {
			return err
		}
		was = entry{}
	}
	switch {
	case is.key == nil, was.key != nil && bytes.Equal(was.value, is.value):
		return nil
	case !is.isBucket:
		return d.to.Put(is.key, is.value)
	}
	roots := [2]root{1: rootOf(is.value)}
	if was.key != nil {
		roots[0] = rootOf(was.value)
	}
	if err := d.to.Enter(is.key, order.Uint64(is.value[8:])); err != nil {
		return err
	}
	if err := d.bucket(roots, depth+1); err != nil {
		return err
	}
	return d.to.Leave()
}

// unsharedLeaves goes down both trees a level at a time, dropping shared pages.
func (d *differ) unsharedLeaves(roots [2]root) (leaves [2][]Page, err error) {
	var level [2][]ID
	var height [2]int
	for side, r := range roots {
		switch {
		case r.id != 0:
			level[side] = []ID{r.id}
			if height[side], err = d.trees[side].Height(r.id); err != nil {
				return leaves, err
			}
		case r.inline != nil:
			leaves[side] = []Page{r.inline}
		}
	}
	for at := max(height[0], height[1]); at > 0; at-- {
		if height[0] >= at && height[1] >= at {
			level = dropShared(level)
		}
		for side := range level {
			if height[side] < at {
				continue
			}
			pages, err := d.read(side, level[side], at)
			if err != nil {
				return leaves, err
			}
			if at == 1 {
				leaves[side] = pages
			} else {
				level[side] = childrenOf(pages)
			}
		}
	}
	return leaves, nil
}

func dropShared(level [2][]ID) (kept [2][]ID) {
	for side, ids := range level {
		others := slices.Sorted(slices.Values(level[1-side]))
		for _, id := range ids {
			if _, shared := slices.BinarySearch(others, id); !shared {
				kept[side] = append(kept[side], id)
			}
		}
	}
	return kept
}

func (d *differ) read(side int, ids []ID, height int) ([]Page, error) {
	if uint64(len(ids)) > d.budget {
		return nil, Damaged("a page is reached twice")
	}
	d.budget -= uint64(len(ids))
	pages := make([]Page, len(ids))
	for i, id := range ids {
		p, err := d.trees[side].Page(id)
		if err != nil {
			return nil, err
		}
		if (p.Kind() == Leaf) != (height == 1) || p.Kind() != Leaf && p.Kind() != Branch {
			return nil, Damaged("page %d is of the wrong kind for its depth", id)
		}
		pages[i] = p
	}
	return pages, d.ctx.Err()
}

// Height counts the pages from id down to a leaf.
func (t *Tree) Height(id ID) (int, error) {
	for height := 1; height <= maxHeight; height++ {
		p, err := t.Page(id)
		if err != nil || p.Kind() != Branch {
			return height, err
		}
		id = p.child(0)
	}
	return 0, Damaged("page %d lies under more than %d branch pages", id, maxHeight)
}

func (p Page) child(i int) ID { return ID(order.Uint64(p[HeaderSize+i*ElementSize+8:])) }

func childrenOf(branches []Page) (ids []ID) {
	for _, p := range branches {
		for i := range p.Count() {
			ids = append(ids, p.child(i))
		}
	}
	return ids
}

type entry struct {
	key, value []byte
	isBucket   bool
}

// entries reads leaves in order. A wrong length panics, which Guard reports.
type entries struct {
	leaves []Page
	index  int
}

// next gives the zero entry at the end.
func (e *entries) next() entry {
	for len(e.leaves) > 0 && e.index == e.leaves[0].Count() {
		e.leaves, e.index = e.leaves[1:], 0
	}
	if len(e.leaves) == 0 {
		return entry{}
	}
	element := slices.Clip(e.leaves[0][HeaderSize+e.index*ElementSize:])
	e.index++
	data, keySize := element[order.Uint32(element[4:]):], order.Uint32(element[8:])
	return entry{key: data[:keySize], value: slices.Clip(data[keySize:][:order.Uint32(element[12:])]), isBucket: order.Uint32(element)&BucketFlag != 0}
}
