// Package page reads bbolt's file format, version 2, without trusting it:
// damage gives an error, never a crash or an endless loop.
package page

import (
	"encoding/binary"
	"fmt"

	"github.com/tamp/tamp/pkg/store"
)

// ID is a page's position in the file, counted in pages.
type ID uint64

// Kind is the type of a page.
type Kind uint16

// The kinds of page.
const (
	Branch   Kind = 0x01
	Leaf     Kind = 0x02
	metaKind Kind = 0x04
	Freelist Kind = 0x10
)

// The format's fixed numbers.
const (
	// FirstData is the first page after the two meta pages.
	FirstData ID = 2
	// HeaderSize is the length of a page's header, and ElementSize that of one
	// entry in the table that follows it.
	HeaderSize  = 16
	ElementSize = 16
	// BucketHeaderSize is the length of the root page id and sequence with
	// which a bucket's value starts. An inline bucket's page follows them.
	BucketHeaderSize = 16
	// BucketFlag marks a leaf element whose value is a bucket.
	BucketFlag = 1
)

// bbolt stores its structures as they lie in memory.
var order = binary.NativeEndian

// Page is a page with its overflow pages, or the page of an inline bucket.
type Page []byte

// ID is the id that the page gives itself.
func (p Page) ID() ID { return ID(order.Uint64(p)) }

// Kind is the page's type.
func (p Page) Kind() Kind { return Kind(order.Uint16(p[8:])) }

// Count is the number of elements.
func (p Page) Count() int { return int(order.Uint16(p[10:])) }

func (p Page) overflow() uint64 { return uint64(order.Uint32(p[12:])) }

// AppendHeader appends a page header to b.
func AppendHeader(b []byte, id ID, kind Kind, count int, overflow int64) []byte {
	b = order.AppendUint64(b, uint64(id))
	b = order.AppendUint16(b, uint16(kind))
	b = order.AppendUint16(b, uint16(count))
	return order.AppendUint32(b, uint32(overflow))
}

// Damaged is the error for a file that breaks the format.
func Damaged(format string, args ...any) error {
	return store.Errorf(store.CodeDamaged, "damaged bbolt file: %s; restore it from a backup or a replica",
		fmt.Sprintf(format, args...))
}
