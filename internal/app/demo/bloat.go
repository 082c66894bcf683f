package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	pebblev1 "github.com/cockroachdb/pebble"
	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

const (
	valueSize      = 1000
	boltBucketName = "log"
)

// Bloat creates a store at path, writes that many records of 1 kB, and deletes three in
// four of them.
func Bloat(ctx context.Context, kind Kind, path string, records int) error {
	switch kind {
	case Pebble:
		db, err := pebble.Open(path, &pebble.Options{DisableAutomaticCompactions: true, MemTableSize: 32 << 20, L0StopWritesThreshold: 1000, Logger: quietLogger{}})
		if err != nil {
			return err
		}
		return errors.Join(writeAndDelete(ctx, db, pebble.NoSync, records), db.Close())
	case PebbleV1:
		db, err := pebblev1.Open(path, &pebblev1.Options{DisableAutomaticCompactions: true, MemTableSize: 32 << 20, L0StopWritesThreshold: 1000, Logger: quietLogger{}})
		if err != nil {
			return err
		}
		return errors.Join(writeAndDelete(ctx, db, pebblev1.NoSync, records), db.Close())
	case Bolt:
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
		if err != nil {
			return err
		}
		writer := &boltWriter{db: db}
		return errors.Join(writeAndDelete(ctx, writer, struct{}{}, records), writer.Flush(), db.Close())
	}
	return fmt.Errorf("unknown kind of store %q", kind)
}

// writer is the part of Pebble's API that both of its versions share.
type writer[Options any] interface {
	Set(key, value []byte, opts Options) error
	Delete(key []byte, opts Options) error
	Flush() error
}

func recordKey(i int) []byte { return fmt.Appendf(nil, "record/%09d", i) }

// writeAndDelete writes the records, flushes, and deletes three in four. The values are
// random so that they do not compress, and are the same in every run.
func writeAndDelete[Options any](ctx context.Context, w writer[Options], opts Options, records int) error {
	random := rand.NewChaCha8([32]byte{})
	for i := range records {
		value := make([]byte, valueSize)
		_, _ = random.Read(value) // it never fails
		if err := errors.Join(ctx.Err(), w.Set(recordKey(i), value, opts)); err != nil {
			return err
		}
	}
	if err := w.Flush(); err != nil {
		return err
	}
	for i := range records {
		if i%4 == 0 {
			continue
		}
		if err := errors.Join(ctx.Err(), w.Delete(recordKey(i), opts)); err != nil {
			return err
		}
	}
	return w.Flush()
}

// boltWriter gathers writes into one transaction until Flush.
type boltWriter struct {
	db         *bbolt.DB
	boltBucket *bbolt.Bucket
}

// write applies change in the open transaction, which it begins if there is none. It also
// advances the bbolt bucket's sequence, so that the proof covers sequences.
func (w *boltWriter) write(change func(*bbolt.Bucket) error) error {
	if w.boltBucket == nil {
		tx, err := w.db.Begin(true)
		if err != nil {
			return err
		}
		if w.boltBucket, err = tx.CreateBucketIfNotExists([]byte(boltBucketName)); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	_, err := w.boltBucket.NextSequence()
	return errors.Join(err, change(w.boltBucket))
}

func (w *boltWriter) Set(key, value []byte, _ struct{}) error {
	return w.write(func(b *bbolt.Bucket) error { return b.Put(key, value) })
}

func (w *boltWriter) Delete(key []byte, _ struct{}) error {
	return w.write(func(b *bbolt.Bucket) error { return b.Delete(key) })
}

func (w *boltWriter) Flush() error {
	if w.boltBucket == nil {
		return nil
	}
	tx := w.boltBucket.Tx()
	w.boltBucket = nil
	return tx.Commit()
}

// checkRoom refuses a disk that could fill, since Pebble would then hang or
// end the process with the stores left behind.
func checkRoom(dir string) error {
	const need = 300_000_000
	free, err := disk.Free(dir)
	if err == nil && free < need {
		err = &store.NoSpaceError{Need: need, Free: free}
	}
	return err
}

// quietLogger discards Pebble's log. Its Fatalf still ends the process, as Pebble
// requires.
type quietLogger struct{}

func (quietLogger) Infof(string, ...any)              {}
func (quietLogger) Errorf(string, ...any)             {}
func (quietLogger) Fatalf(format string, args ...any) { pebble.DefaultLogger.Fatalf(format, args...) }
