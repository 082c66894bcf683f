package trim

import (
	"bytes"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2/rangekey"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/pkg/lsm/internal/sst"
	"github.com/tamp/tamp/pkg/store"
)

var errDiffers = store.Errorf(store.CodeMismatch, "its replacement differs from it when read back, and was removed; "+
	"the store is unchanged; check the machine's memory and disk")

// comparer is the sink that checks a replacement, as it is read back from its file, against a
// second scan of the original.
type comparer struct {
	points                  *sst.Points
	rangeDeletes, rangeKeys []sstable.Span
}

// newComparer returns a comparer at the start of the replacement. The caller must call finish.
func newComparer(replacement *sst.Table) (c *comparer, err error) {
	c = &comparer{}
	collect := func(spans *[]sstable.Span) func(sstable.Span) error {
		return func(span sstable.Span) error {
			*spans = append(*spans, span.Clone())
			return nil
		}
	}
	err = errors.Join(replacement.ValidateBlockChecksums(),
		replacement.EachRangeDeleteSpan(collect(&c.rangeDeletes)), replacement.EachRangeKeySpan(collect(&c.rangeKeys)))
	if err != nil {
		return nil, err
	}
	c.points, err = replacement.Points()
	return c, err
}

func (c *comparer) point(key sstable.InternalKey, value []byte) error {
	if !c.points.Next() || c.points.Trailer != key.Trailer || !bytes.Equal(c.points.UserKey, key.UserKey) {
		return errDiffers
	}
	written, err := c.points.Value()
	if err == nil && !bytes.Equal(written, value) {
		err = errDiffers
	}
	return err
}

func (c *comparer) rangeDelete(span sstable.Span) error { return takeSpan(&c.rangeDeletes, span) }
func (c *comparer) rangeKey(span sstable.Span) error    { return takeSpan(&c.rangeKeys, span) }

// takeSpan takes the first span off the list, and fails unless it equals want.
func takeSpan(spans *[]sstable.Span, want sstable.Span) error {
	if len(*spans) == 0 {
		return errDiffers
	}
	got := (*spans)[0]
	*spans = (*spans)[1:]
	sameKeys := slices.EqualFunc(got.Keys, want.Keys, func(a, b rangekey.Key) bool {
		return a.Trailer == b.Trailer && bytes.Equal(a.Suffix, b.Suffix) && bytes.Equal(a.Value, b.Value)
	})
	if !sameKeys || !bytes.Equal(got.Start, want.Start) || !bytes.Equal(got.End, want.End) {
		return errDiffers
	}
	return nil
}

// finish fails if the replacement holds more than it has been compared with.
func (c *comparer) finish() error {
	more := c.points.Next() || len(c.rangeDeletes)+len(c.rangeKeys) > 0
	if err := c.points.Close(); err != nil || !more {
		return err
	}
	return errDiffers
}
