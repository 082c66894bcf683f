package bolt

import (
	"context"
	"errors"
	"os"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// The most that one transaction on the copy holds in memory.
const (
	maxChangeBytes = 4 << 20
	maxChanges     = 20_000
)

// follower keeps a copy equal to a pinned state of the owner's file, through the
// library. It implements page.Changes, and so receives the differences
// between two states.
type follower struct {
	raw  *bbolt.DB
	file *os.File
	// at is the state that the copy has.
	at *pin
	// dirty is set while the copy has writes that are not synced.
	dirty bool

	tx *bbolt.Tx
	// names lead from the root to the bucket in hand. buckets follow them in tx,
	// with the root first.
	names          [][]byte
	buckets        []*bbolt.Bucket
	changes, bytes int
}

// advance brings the copy to a later state, and takes over its pin.
func (f *follower) advance(ctx context.Context, next *pin) (err error) {
	earlier := f.at
	defer earlier.release()
	f.at = next
	if next.tx.ID() == earlier.tx.ID() {
		return nil
	}
	from, errFrom := earlier.tree()
	to, errTo := next.tree()
	if err := errors.Join(errFrom, errTo); err != nil {
		return err
	}
	f.dirty = true
	if err := page.Diff(ctx, from, to, f); err != nil {
		if f.tx != nil {
			_ = f.tx.Rollback() // the copy is given up anyway
		}
		return err
	}
	return page.Guard(f.commit)
}

// sync makes the copy durable, under the owner's transaction id. bbolt reads the
// meta pages through its map, and so sees this too.
func (f *follower) sync() error {
	if !f.dirty {
		return nil
	}
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	meta, err := page.ReadMeta(f.file, info.Size())
	if err != nil {
		return asMismatch(err)
	}
	meta.TxID = max(meta.TxID, uint64(f.at.tx.ID()))
	if err = meta.Write(f.file); err == nil {
		err = f.raw.Sync()
	}
	f.dirty = err != nil
	return err
}

func (f *follower) commit() error {
	tx := f.tx
	f.tx, f.buckets = nil, nil
	f.changes, f.bytes = 0, 0
	if tx == nil {
		return nil
	}
	return tx.Commit()
}

// change applies one change of size bytes to the bucket in hand.
func (f *follower) change(size int, apply func(*bbolt.Bucket) error) (err error) {
	if f.changes >= maxChanges || f.bytes >= maxChangeBytes {
		if err := f.commit(); err != nil {
			return err
		}
	}
	if f.tx == nil {
		if f.tx, err = f.raw.Begin(true); err != nil {
			return err
		}
		f.buckets = []*bbolt.Bucket{f.tx.Cursor().Bucket()}
		for i, name := range f.names {
			f.buckets = append(f.buckets, f.buckets[i].Bucket(name))
		}
	}
	f.changes++
	f.bytes += size
	bucket := f.buckets[len(f.names)]
	bucket.FillPercent = 0.9 // as the rest of the copy
	return apply(bucket)
}

func (f *follower) Put(key, value []byte) error {
	return f.change(len(key)+len(value), func(b *bbolt.Bucket) error { return b.Put(key, value) })
}

func (f *follower) Delete(key []byte) error {
	return f.change(len(key), func(b *bbolt.Bucket) error { return b.Delete(key) })
}

func (f *follower) DeleteBucket(name []byte) error {
	return f.change(len(name), func(b *bbolt.Bucket) error { return b.DeleteBucket(name) })
}

func (f *follower) Enter(name []byte, sequence uint64) error {
	return f.change(len(name), func(parent *bbolt.Bucket) error {
		child, err := parent.CreateBucketIfNotExists(name)
		if err == nil && child.Sequence() != sequence {
			err = child.SetSequence(sequence)
		}
		f.names, f.buckets = append(f.names, name), append(f.buckets, child)
		return err
	})
}

func (f *follower) Leave() error {
	f.names = f.names[:len(f.names)-1]
	if f.tx != nil {
		f.buckets = f.buckets[:len(f.names)+1]
	}
	return nil
}
