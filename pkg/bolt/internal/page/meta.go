package page

import (
	"errors"
	"hash/fnv"
	"io"
	"math"

	"github.com/tamp/tamp/pkg/store"
)

// Version is the one format that bbolt has ever released.
const Version = 2

// NoFreelist as Meta.Freelist means that the owner does not store one.
const NoFreelist ID = math.MaxUint64

// MetaSize is the length of the used part of a meta page.
const MetaSize = HeaderSize + 64 + shrinkStateSize

const (
	magic = 0xED0CDAED
	// The page sizes at which bbolt can find its second meta page.
	minPageSize = 1 << 10
	maxPageSize = 16 << 20
)

// Meta is one committed state of a file.
type Meta struct {
	PageSize int
	Flags    uint32
	Root     ID     // of the root bucket
	Sequence uint64 // of the root bucket
	Freelist ID
	Pages    ID // the high-water mark: no page at or above it is in use
	TxID     uint64
	// Shrinking is tamp's own, and is not part of bbolt's format.
	Shrinking ShrinkState
}

// ShrinkState says that a file is being shrunk in place, or was when that was interrupted.
// It follows bbolt's fields in the meta page. bbolt ignores it, and erases it with its
// next commit.
type ShrinkState string

// The states, as they are stored. The digit is the version of this format.
const (
	NotShrinking ShrinkState = ""
	// ShrinkingWithFreelist means that the file had a stored freelist, and is to get one again.
	ShrinkingWithFreelist    ShrinkState = "tamp shrinks 1 F"
	ShrinkingWithoutFreelist ShrinkState = "tamp shrinks 1 -"

	shrinkStateSize = 16
)

// StoresFreelist reports whether the file's owner stores a freelist.
func (m Meta) StoresFreelist() bool {
	return m.Freelist != NoFreelist || m.Shrinking == ShrinkingWithFreelist
}

// Size is the length of the file up to the high-water mark.
func (m Meta) Size() int64 { return int64(m.Pages) * int64(m.PageSize) }

// Encode gives the used part of meta page slot, 0 or 1.
func (m Meta) Encode(slot ID) []byte {
	b := AppendHeader(make([]byte, 0, MetaSize), slot, metaKind, 0, 0)
	for _, field := range []uint32{magic, Version, uint32(m.PageSize), m.Flags} {
		b = order.AppendUint32(b, field)
	}
	for _, field := range []uint64{uint64(m.Root), m.Sequence, uint64(m.Freelist), uint64(m.Pages), m.TxID} {
		b = order.AppendUint64(b, field)
	}
	b = order.AppendUint64(b, checksum(b[HeaderSize:]))
	var state [shrinkStateSize]byte
	copy(state[:], m.Shrinking)
	return append(b, state[:]...)
}

func checksum(b []byte) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write(b) // a hash never fails
	return hash.Sum64()
}

// metaPage is what lies where a meta page should be.
type metaPage struct {
	Meta
	marked  bool // it has bbolt's magic number
	intact  bool // and its checksum is right
	version uint32
}

func readMetaPage(r io.ReaderAt, offset int64) (metaPage, error) {
	var raw [MetaSize]byte
	if _, err := r.ReadAt(raw[:], offset); err != nil && !errors.Is(err, io.EOF) {
		return metaPage{}, err
	}
	b := raw[HeaderSize:]
	marked := order.Uint32(b) == magic
	return metaPage{
		marked:  marked,
		intact:  marked && order.Uint64(b[56:]) == checksum(b[:56]),
		version: order.Uint32(b[4:]),
		Meta: Meta{
			PageSize:  int(order.Uint32(b[8:])),
			Flags:     order.Uint32(b[12:]),
			Root:      ID(order.Uint64(b[16:])),
			Sequence:  order.Uint64(b[24:]),
			Freelist:  ID(order.Uint64(b[32:])),
			Pages:     ID(order.Uint64(b[40:])),
			TxID:      order.Uint64(b[48:]),
			Shrinking: shrinkStateOf(b[64:]),
		},
	}, nil
}

// findMetaPage reads the first meta page or, if that is broken, searches for
// the second as bbolt does.
func findMetaPage(r io.ReaderAt) (metaPage, error) {
	first, err := readMetaPage(r, 0)
	if err != nil || first.intact {
		return first, err
	}
	for size := minPageSize; size <= maxPageSize; size *= 2 {
		// The size must match, or an archive that holds a store would pass for one.
		if second, err := readMetaPage(r, int64(size)); err != nil || second.intact && second.PageSize == size && isSecond(r, size) {
			return second, err
		}
	}
	return first, nil
}

func isSecond(r io.ReaderAt, offset int) bool {
	header := make(Page, HeaderSize)
	_, err := r.ReadAt(header, int64(offset))
	return err == nil && header.ID() == 1
}

// Recognize reports whether r has a bbolt header, sound or not.
func Recognize(r io.ReaderAt) (bool, error) {
	found, err := findMetaPage(r)
	return found.marked, err
}

// ReadMeta gives the newest state of a file of size bytes.
//
// Both meta pages must be intact. bbolt falls back on the other when one is
// not, but the broken one may be the newer: its transaction is then still in
// pages that look free, and a copy would drop it for good.
func ReadMeta(r io.ReaderAt, size int64) (Meta, error) {
	found, err := findMetaPage(r)
	switch {
	case err != nil:
		return Meta{}, err
	case size == 0:
		return Meta{}, store.Errorf(store.CodeUnsupported, "an empty file, not a bbolt store")
	case !found.marked:
		return Meta{}, store.Errorf(store.CodeUnsupported, "not a bbolt store: the file has no bbolt header")
	case !found.intact:
		return Meta{}, Damaged("neither meta page is valid")
	case found.version != Version:
		return Meta{}, store.Errorf(store.CodeUnsupported, "bbolt format %d is unknown; tamp reads format %d", found.version, Version)
	case found.PageSize < minPageSize || found.PageSize > maxPageSize:
		return Meta{}, store.Errorf(store.CodeUnsupported, "page size %d is outside the 1 KiB to 16 MiB that tamp reads; use `bbolt compact`", found.PageSize)
	case size < 2*int64(found.PageSize):
		return Meta{}, Damaged("it is truncated to %d bytes, inside its meta pages", size)
	}
	var newest Meta
	for slot := range int64(2) {
		m, err := readMetaPage(r, slot*int64(found.PageSize))
		if err != nil {
			return Meta{}, err
		}
		if !m.intact || m.version != Version || m.PageSize != found.PageSize {
			return Meta{}, store.Errorf(store.CodeDamaged, "damaged bbolt file: meta page %d is invalid, so the last transaction "+
				"may be missing; check the data with its owner, whose next write repairs the page, and run again", slot)
		}
		if slot == 0 || m.TxID > newest.TxID {
			newest = m.Meta
		}
	}
	if have := ID(size / int64(newest.PageSize)); newest.Pages > have {
		return Meta{}, Damaged("it is truncated to %d of its %d pages", have, newest.Pages)
	}
	if newest.Root < FirstData || newest.Root >= newest.Pages {
		return Meta{}, Damaged("its root, page %d, is outside its %d pages", newest.Root, newest.Pages)
	}
	return newest, nil
}

func shrinkStateOf(stored []byte) ShrinkState {
	if state := ShrinkState(stored); state == ShrinkingWithFreelist || state == ShrinkingWithoutFreelist {
		return state
	}
	return NotShrinking
}
