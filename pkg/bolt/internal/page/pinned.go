package page

import (
	"io"

	"go.etcd.io/bbolt"
)

// MetaOf describes the state that a read transaction sees, without its freelist.
// The file's own meta pages may have moved on.
func MetaOf(tx *bbolt.Tx) Meta {
	root, pageSize := tx.Cursor().Bucket(), tx.DB().Info().PageSize
	return Meta{
		PageSize: pageSize, Root: ID(root.Root()), Sequence: root.Sequence(), Freelist: NoFreelist,
		Pages: ID(tx.Size() / int64(pageSize)), TxID: uint64(tx.ID()),
	}
}

// Write makes m the state of both meta pages. bbolt expects a transaction in the
// slot of its parity, and the one before it in the other.
func (m Meta) Write(file io.WriterAt) error {
	older, slot := m, ID(m.TxID%2)
	older.TxID = max(m.TxID, 1) - 1
	if _, err := file.WriteAt(older.Encode(1-slot), int64(1-slot)*int64(m.PageSize)); err != nil {
		return err
	}
	_, err := file.WriteAt(m.Encode(slot), int64(slot)*int64(m.PageSize))
	return err
}
