package shrink

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/store"
)

var errOtherWriter = store.Errorf(store.CodeBusy, "another process has written to the store despite its lock, so the shrink "+
	"has stopped; stop that process, and check the store before you run again")

// checkSoleWriter fails if another process has committed, as an owner can where locks do not
// reach it. That commit lies in pages which this run takes for free, so the check comes
// before every change to the file. It cannot see a commit that is still being written.
func (s *shrinker) checkSoleWriter() error {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	meta, err := page.ReadMeta(s.file, info.Size())
	if err == nil && meta != s.committed {
		err = errOtherWriter
	}
	if err != nil {
		s.uncertain = true
	}
	return err
}

func (s *shrinker) truncate(size int64) error {
	if err := s.checkSoleWriter(); err != nil {
		return err
	}
	return s.out.Truncate(size)
}

// commit makes a batch the file's state. After an error the last state still stands,
// unless the shrinker has become uncertain.
func (b *batch) commit(root page.ID) error {
	next := b.tree.Meta
	next.Root = root
	err := b.writeNodes()
	if err == nil {
		// There is no old file to go back to, so the batch is compared before it counts.
		err = b.compare(root)
	}
	if err == nil {
		// The meta page must not reach the disk before the pages that it refers to.
		err = b.out.Sync()
	}
	if err != nil {
		b.undo()
		return err
	}
	if err := b.commitMeta(next); err != nil {
		return err
	}
	// Only now may the replaced pages be written again: until the meta page was
	// durable, a power loss would have brought back the tree that uses them.
	for _, node := range b.replaced {
		b.nodes.remove(node)
		b.space.release(node)
		b.releasePlaces(b.pass.planned[node.start])
		delete(b.pass.planned, node.start)
	}
	for _, node := range b.created {
		if node.planned {
			b.space.take(node.extent)
		}
		nests := slices.ContainsFunc(node.elements, func(e page.Element) bool { return e.NestedRoot() != 0 })
		b.nodes.add(node.extent, nests)
	}
	return nil
}

// commitMeta makes next, under the next transaction id, the durable state.
func (s *shrinker) commitMeta(next page.Meta) error {
	if err := s.checkSoleWriter(); err != nil {
		return err
	}
	next.TxID = s.tree.TxID + 1
	// The older of the two meta pages is overwritten, so that bbolt can fall back on the
	// other if this write is torn.
	slot := page.ID(next.TxID % 2)
	s.uncertain = true
	if _, err := s.out.WriteAt(next.Encode(slot), int64(slot)*s.pageSize); err != nil {
		return err
	}
	if err := s.out.Sync(); err != nil {
		return err
	}
	s.uncertain = false
	s.tree.Meta = next
	s.committed = next
	return nil
}

// end stores the freelist if the owner had one, and cuts off the free end of the file.
func (s *shrinker) end() error {
	final := s.tree.Meta
	final.Pages = s.nodes.highWaterMark()
	if final.Shrinking == page.ShrinkingWithFreelist {
		if err := s.storeFreelist(&final); err != nil {
			return err
		}
	}
	// Both meta pages must give up the end of the file before it is cut off. Otherwise
	// later damage to one would leave bbolt with a tree that reaches past the end.
	for range 2 {
		if err := s.commitMeta(final); err != nil {
			return err
		}
	}
	if err := s.truncate(final.Size()); err != nil {
		return err
	}
	if err := s.out.Sync(); err != nil {
		return err
	}
	final.Shrinking = page.NotShrinking
	return s.commitMeta(final)
}

// freelistPages is the length of the freelist of a file with the given high-water mark.
func (s *shrinker) freelistPages(highWaterMark page.ID) page.ID {
	const idSize = 8
	size := page.HeaderSize + idSize*int64(highWaterMark-page.FirstData-s.nodes.live+1)
	return page.ID(page.PagesFor(size, s.pageSize))
}

// storeFreelist writes the list of free pages durably, and enters it into final.
func (s *shrinker) storeFreelist(final *page.Meta) error {
	// The list may itself raise the high-water mark, and must then name more pages.
	var place extent
	for listed := page.ID(0); listed != final.Pages; {
		listed = final.Pages
		var found bool
		if place, found = s.space.lowest(s.freelistPages(listed)); !found {
			return errNoRoom
		}
		final.Pages = max(listed, place.end())
	}
	final.Freelist = place.start
	count := int(final.Pages - page.FirstData - s.nodes.live - place.pages)
	list := page.AppendHeader(nil, place.start, page.Freelist, min(count, math.MaxUint16), int64(place.pages-1))
	if count >= math.MaxUint16 { // a count that does not fit the header comes first in the list
		list = binary.NativeEndian.AppendUint64(list, uint64(count))
	}
	for id := page.FirstData; id < final.Pages; id++ {
		if !s.nodes.used.Has(id) && (id < place.start || id >= place.end()) {
			list = binary.NativeEndian.AppendUint64(list, uint64(id))
		}
	}
	w := s.newWriter()
	w.seek(place.start)
	w.write(list)
	w.zero(int64(place.pages)*s.pageSize - int64(len(list)))
	if err := w.flush(); err != nil {
		return err
	}
	if stored, err := s.tree.Page(place.start); err != nil || !bytes.HasPrefix(stored, list) {
		return errMismatch
	}
	return s.out.Sync()
}

// writeNodes writes the batch's new nodes in the order of their places, so that
// neighbours go out in one write.
func (b *batch) writeNodes() error {
	slices.SortFunc(b.created, func(x, y newNode) int { return cmp.Compare(x.start, y.start) })
	w := b.newWriter()
	var head []byte
	for _, node := range b.created {
		w.seek(node.start)
		head = page.AppendHeader(head[:0], node.start, node.kind, len(node.elements), int64(node.pages-1))
		head = page.AppendTable(head, node.kind, node.elements)
		w.write(head)
		for i := range node.elements {
			w.write(node.elements[i].Key)
			w.write(node.elements[i].Value)
		}
		w.zero(int64(node.pages)*b.pageSize - page.SizeOf(node.elements))
	}
	return w.flush()
}
