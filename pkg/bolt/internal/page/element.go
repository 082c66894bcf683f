package page

// maxCount keeps a page's element count inside its 16 bits.
const maxCount = 60_000

// Element is one entry of a leaf or a branch. Its key and value usually point into
// a file's map, so that their size costs no heap.
type Element struct {
	Key, Value []byte
	// Child is set in a branch, and Flags in a leaf.
	Child ID
	Flags uint32
}

// Size is the number of bytes that the element takes in a page.
func (e *Element) Size() int64 { return ElementSize + int64(len(e.Key)) + int64(len(e.Value)) }

// NestedRoot is the root page of the bucket that a leaf's element holds. It is 0 for
// a plain value and for an inline bucket.
func (e *Element) NestedRoot() ID {
	if e.Flags != BucketFlag {
		return 0
	}
	return ID(order.Uint64(e.Value))
}

// Sequence is the sequence of the bucket that a leaf's element holds.
func (e *Element) Sequence() uint64 { return order.Uint64(e.Value[8:]) }

// BucketValue is the value that stands for a bucket with pages of its own.
func BucketValue(root ID, sequence uint64) []byte {
	return order.AppendUint64(order.AppendUint64(make([]byte, 0, BucketHeaderSize), uint64(root)), sequence)
}

// Element reads the i-th element. A wrong length panics, which Guard reports.
func (p Page) Element(i int) Element {
	entry := p[HeaderSize+i*ElementSize:]
	if p.Kind() == Branch {
		return Element{Key: entry[order.Uint32(entry):][:order.Uint32(entry[4:])], Child: ID(order.Uint64(entry[8:]))}
	}
	data, keySize := entry[order.Uint32(entry[4:]):], order.Uint32(entry[8:])
	return Element{Key: data[:keySize], Value: data[keySize:][:order.Uint32(entry[12:])], Flags: order.Uint32(entry)}
}

// AppendTable appends the table that locates each element's key and value.
func AppendTable(b []byte, kind Kind, elements []Element) []byte {
	pos := uint32(len(elements) * ElementSize) // from the element to its key
	for i := range elements {
		e := &elements[i]
		keySize, valueSize := uint32(len(e.Key)), uint32(len(e.Value))
		if kind == Branch {
			b = order.AppendUint64(order.AppendUint32(order.AppendUint32(b, pos), keySize), uint64(e.Child))
		} else {
			b = order.AppendUint32(order.AppendUint32(b, e.Flags), pos)
			b = order.AppendUint32(order.AppendUint32(b, keySize), valueSize)
		}
		pos += keySize + valueSize - ElementSize
	}
	return b
}

// SizeOf is the number of bytes of a page that holds the elements.
func SizeOf(elements []Element) int64 {
	size := int64(HeaderSize)
	for i := range elements {
		size += elements[i].Size()
	}
	return size
}

// PagesFor is the number of pages that size bytes take.
func PagesFor(size, pageSize int64) int64 {
	if size <= pageSize {
		return 1
	}
	return (size + pageSize - 1) / pageSize
}

// Full decides whether a new page of count elements and size bytes should end
// before an element of more bytes. A tenth of a page stays free, or the owner's
// next inserts would split every page. But a page that would be left over a
// quarter empty takes the element, into overflow pages if need be.
func Full(pageSize int64, count int, size, more int64) bool {
	room := PagesFor(size, pageSize) * pageSize
	return count >= maxCount || size+more > room-pageSize/10 && size*4 >= room*3
}
