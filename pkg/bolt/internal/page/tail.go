package page

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"

	"github.com/tamp/tamp/pkg/store"
)

var errSnapshot = store.Errorf(store.CodeUnsupported, "this is an etcd snapshot, or a file like one: %d bytes follow its last page, "+
	"where `etcdctl snapshot save` puts a checksum that a compaction would invalidate; leave the backup as it is, "+
	"or restore it and compact the restored file", sha256.Size)

// CheckTail refuses a file of size bytes in which something other than bbolt has
// written past the last page in use, because a copy would drop those bytes.
//
// bbolt itself leaves zeros there, and the pages of a commit that did not finish.
// Those follow the last page in use without a gap. Each starts with its own number,
// except for the rest of a long page whose start a later commit has overwritten.
func CheckTail(ctx context.Context, r io.ReaderAt, meta Meta, size int64) error {
	if meta.Shrinking != NotShrinking {
		return nil // the tail holds old pages that an interrupted run was about to cut off
	}
	pageSize := int64(meta.PageSize)
	buffer, zeros := make([]byte, pageSize), make([]byte, pageSize)
	afterGap := false
	for offset := meta.Size(); offset < size; offset += pageSize {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := r.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		p := Page(buffer[:n])
		switch {
		case bytes.Equal(p, zeros[:n]):
			afterGap = true
		case n >= HeaderSize && p.ID() == ID(offset/pageSize):
			offset += int64(p.overflow()) * pageSize
		case offset == meta.Size() && n >= sha256.Size && bytes.Equal(p[sha256.Size:], zeros[sha256.Size:n]):
			return errSnapshot // with any zeros that a tape or a block device has added
		case afterGap || offset+pageSize >= size:
			return store.Errorf(store.CodeUnsupported, "the file holds data after its last bbolt page, which tamp does not understand "+
				"and a compaction would drop; if nothing needs that data, cut the file to %d bytes and run again", meta.Size())
		}
	}
	return nil
}
