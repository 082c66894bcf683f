package page

import (
	"bytes"
	"errors"
	"io"

	"go.etcd.io/bbolt"
)

// headSize is how much of a plain value a live walk reads. The rest may be so long that it
// could never be read between two commits.
const headSize = 1 << 10

// liveNode is a private copy of one page.
type liveNode struct {
	branch  bool
	entries []liveEntry
	usage   Usage
}

// liveEntry is an Element whose plain value is cut to headSize.
type liveEntry struct {
	Element
	// length is that of the whole value.
	length int
	// inline holds the entries of an inline bucket.
	inline []liveEntry
}

// readNode copies a page. It trusts nothing in it, since the owner may have reused it.
func (l *Live) readNode(id ID) (*liveNode, error) {
	if id < FirstData || id >= l.Pages {
		return nil, ErrUnreadable
	}
	pageSize := int64(l.PageSize)
	offset := int64(id) * pageSize
	first, err := l.readAt(offset, pageSize)
	if err != nil {
		return nil, err
	}
	p := Page(first)
	isBranch := p.Kind() == Branch && p.Count() > 0
	if p.ID() != id || p.overflow() >= uint64(l.Pages-id) || p.Kind() != Leaf && !isBranch {
		return nil, ErrUnreadable
	}
	n := &liveNode{branch: isBranch, usage: Usage{Offset: offset, Length: int64(p.overflow()+1) * pageSize}}
	n.entries, n.usage.Live, err = readEntries(p, n.usage.Length, func(from, length int64) ([]byte, error) {
		if from+length <= pageSize {
			return first[from : from+length], nil
		}
		return l.readAt(offset+from, length)
	})
	return n, err
}

func (l *Live) readAt(offset, length int64) ([]byte, error) {
	buffer := make([]byte, length)
	_, err := l.file.ReadAt(buffer, offset)
	if errors.Is(err, io.EOF) {
		return nil, ErrUnreadable
	}
	return buffer, err
}

// readEntries reads the entries of a page of size bytes, which starts with header. read returns
// a part of the page. readEntries also returns the length of the page's used part.
func readEntries(header Page, size int64, read func(from, length int64) ([]byte, error)) (entries []liveEntry, end int64, err error) {
	end = HeaderSize + int64(header.Count())*ElementSize
	if end > size {
		return nil, 0, ErrUnreadable
	}
	table, err := read(HeaderSize, end-HeaderSize)
	if err != nil {
		return nil, 0, err
	}
	entries = make([]liveEntry, header.Count())
	for i := range entries {
		e := &entries[i]
		field := func(n int) int64 { return int64(order.Uint32(table[i*ElementSize+4*n:])) }
		position, keySize := field(0), field(1)
		if header.Kind() == Branch {
			e.Child = ID(order.Uint64(table[i*ElementSize+8:]))
		} else {
			e.Flags = uint32(field(0))
			position, keySize = field(1), field(2)
			e.length = int(field(3))
		}
		start := HeaderSize + int64(i)*ElementSize + position
		valueSize := min(int64(e.length), headSize)
		if e.Flags == BucketFlag {
			valueSize = int64(e.length)
		}
		misplaced := start < end
		end = start + keySize + int64(e.length)
		if misplaced || end > size || e.length < 0 || keySize > bbolt.MaxKeySize || valueSize > maxPageSize {
			return nil, 0, ErrUnreadable
		}
		data, err := read(start, keySize+valueSize)
		if err != nil {
			return nil, 0, err
		}
		e.Key, e.Value = data[:keySize], data[keySize:]
		if i > 0 && bytes.Compare(e.Key, entries[i-1].Key) <= 0 {
			return nil, 0, ErrUnreadable
		}
		if e.Flags == BucketFlag {
			if e.inline, err = readInline(e.Value); err != nil {
				return nil, 0, err
			}
		}
	}
	return entries, end, nil
}

// readInline returns the entries of a bucket's value, which are none unless it is inline.
func readInline(value []byte) ([]liveEntry, error) {
	if len(value) < BucketHeaderSize {
		return nil, ErrUnreadable
	}
	if order.Uint64(value) != 0 {
		return nil, nil
	}
	p := Page(value[BucketHeaderSize:])
	if len(p) < HeaderSize || p.Kind() != Leaf {
		return nil, ErrUnreadable
	}
	entries, _, err := readEntries(p, int64(len(p)), func(from, length int64) ([]byte, error) { return p[from : from+length], nil })
	return entries, err
}
