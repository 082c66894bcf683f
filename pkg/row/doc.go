// Package row defines the rows that are written to a primary-key table and read from its
// changelog. It links no engine and no NATS.
//
// A [Row] is one change to one key, and its [Kind] says which change. To set a key and to
// remove it again, write these rows:
//
//	row.Row{Key: []byte("tea"), Value: []byte("3")}
//	row.Row{Kind: row.Delete, Key: []byte("tea")}
//
// A changelog can report an update as two rows: an [UpdateBefore] with the old value, and
// then an [UpdateAfter] with the new one. A reader that keeps a copy of the table needs
// only [Kind.Retracts], which tells it whether to remove the key or to set it.
//
// In text and in JSON, the kinds are written +I, -U, +U and -D.
package row
