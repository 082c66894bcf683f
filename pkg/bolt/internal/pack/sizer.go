package pack

import (
	"cmp"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// Sizer is a page.LiveVisitor that lays out a copy from the lengths of keys and values.
type Sizer struct {
	builder *builder
	meta    page.Meta
	// zeros stands in for every value. Its pages are never touched.
	zeros []byte
	inUse int64
}

// NewSizer returns a Sizer for a file in the state meta. A pageSize of 0 keeps the file's.
func NewSizer(meta page.Meta, pageSize int) *Sizer {
	meta.PageSize = cmp.Or(pageSize, meta.PageSize)
	return &Sizer{builder: newBuilder(int64(meta.PageSize), nil), meta: meta}
}

// Put adds a key whose value has the given length.
func (s *Sizer) Put(key, _ []byte, length int) error {
	if length > len(s.zeros) {
		s.zeros = make([]byte, max(length, 2*len(s.zeros)))
	}
	return s.builder.Put(key, s.zeros[:length])
}

// Enter starts a nested bucket.
func (s *Sizer) Enter(name []byte, sequence uint64) (bool, error) {
	return true, s.builder.Enter(name, sequence)
}

// Leave ends the current bucket.
func (s *Sizer) Leave() error { return s.builder.Leave() }

// Page counts a page of the file as in use.
func (s *Sizer) Page(u page.Usage) { s.inUse += u.Length }

// Sizes returns the bytes that the content so far takes in the file, and those that it would
// take in the copy.
func (s *Sizer) Sizes() (inUse, packed int64) {
	in := s.builder.current()
	return s.inUse, int64(s.builder.next)*s.builder.pageSize + in.outerSize + in.leafSize
}

// Plan ends the layout. The plan has no set of used pages.
func (s *Sizer) Plan() (Plan, error) {
	meta, err := s.builder.finish(s.meta)
	return Plan{Meta: meta, Content: s.builder.content, InUse: s.inUse}, err
}
