package compare

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/pkg/bolt/internal/page"
)

// Digest hashes all content, and nothing of its layout. docs/reference/formats.md gives
// the encoding. onRead is told of the content hashed, in bytes.
func Digest(ctx context.Context, tx *bbolt.Tx, onRead func(n int64)) (string, error) {
	hash := sha256.New()
	d := digester{ticker: ticker{ctx: ctx, onRead: onRead}, out: bufio.NewWriterSize(hash, 32<<10)}
	d.write([]byte("tamp bbolt digest 1\n"))
	if err := page.Guard(func() error { return d.bucket(root(tx)) }); err != nil {
		return "", err
	}
	if err := d.out.Flush(); err != nil {
		return "", err
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), d.report()
}

type digester struct {
	ticker
	out     *bufio.Writer
	scratch [9]byte
}

func (d *digester) write(b []byte) { _, _ = d.out.Write(b) } // a hash never fails

func (d *digester) mark(tag byte, n uint64) {
	d.write(binary.BigEndian.AppendUint64(append(d.scratch[:0], tag), n))
}

func (d *digester) field(tag byte, b []byte) error {
	d.mark(tag, uint64(len(b)))
	for len(b) > 0 {
		n := min(len(b), 1<<20)
		d.write(b[:n])
		if err := d.count(n); err != nil {
			return err
		}
		b = b[n:]
	}
	return nil
}

func (d *digester) bucket(b *bbolt.Bucket) error {
	d.mark('B', b.Sequence())
	cursor := b.Cursor()
	for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
		err := d.field('K', key)
		if err != nil {
			return err
		}
		if child := nested(b, key, value); child != nil {
			err = d.bucket(child)
		} else {
			err = d.field('V', value)
		}
		if err != nil {
			return err
		}
	}
	d.mark('E', 0)
	return nil
}
