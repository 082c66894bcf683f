package catalog

import (
	"bytes"
	"encoding/binary"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// BatchSize is the size to which batches are filled. It is small because a table host may
// hold a few of them for each of hundreds of buckets.
const BatchSize = 128 << 10

// Batch is rows with JSON values, as the log holds them: "tamp", a byte of version, and
// then for each row a byte of kind, and its key and value, each after its uvarint length.
type Batch []byte

// magic, with the version after it, tells a later release's batch from whatever was
// published by mistake.
const magic = "tamp"

// Add appends a row.
func (b Batch) Add(r row.Row) Batch {
	if len(b) == 0 {
		b = append(append(b, magic...), formatVersion)
	}
	b = append(binary.AppendUvarint(append(b, byte(r.Kind)), uint64(len(r.Key))), r.Key...)
	return append(binary.AppendUvarint(b, uint64(len(r.Value))), r.Value...)
}

// Fits reports whether r may be added without passing limit. The first row always may.
func (b Batch) Fits(r row.Row, limit int) bool {
	return len(b) == 0 || len(b)+len(r.Key)+len(r.Value)+2*binary.MaxVarintLen32 <= limit
}

// maxVersion is the highest byte that counts as a format version. It is below tab and
// newline, so a stray text message that starts with "tamp" is skipped as invalid and not
// taken for a newer format.
const maxVersion = 8

// Rows appends the rows, which share the batch's memory. A batch of a later release
// fails with store.CodeUnsupported, and must not be skipped.
func (b Batch) Rows(rows []row.Row) ([]row.Row, error) {
	if len(b) == 0 {
		return rows, nil
	}
	b, marked := bytes.CutPrefix(b, []byte(magic))
	switch {
	case !marked || len(b) == 0:
		return nil, errNoBatch
	case b[0] > formatVersion && b[0] <= maxVersion:
		return nil, codec.NewerFormat(int(b[0]), formatVersion)
	case b[0] != formatVersion:
		return nil, errNoBatch
	}
	for b = b[1:]; len(b) > 0; {
		r := row.Row{Kind: row.Kind(b[0])}
		b = b[1:]
		for _, field := range [...]*[]byte{&r.Key, &r.Value} {
			length, n := binary.Uvarint(b)
			if n <= 0 || length > uint64(len(b)-n) {
				return nil, errNoBatch
			}
			*field = b[n:][:length:length]
			b = b[n+int(length):]
		}
		rows = append(rows, r)
	}
	return rows, nil
}

var errNoBatch = store.Errorf(store.CodeInvalid, "the message is not a batch of rows; write through tamp.api.table.write")
