package pebbledir

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/tamp/tamp/pkg/store"
)

// sampleEdits have every field that a version edit may have.
func sampleEdits() [][]byte {
	bounds := &Bounds{Smallest: Key{User: []byte("a"), Trailer: 10<<8 | 1}, Largest: Key{User: []byte("z"), Trailer: 20 << 8}}
	original := Table{OldestSeq: 10, NewestSeq: 20, Created: 1700000000, NeedsCompaction: true}
	entry := func(t Table) []byte { return append(appendNumbers(nil, t.tag, 6), t.encoded...) }
	plain := appendNumbers(appendKey(appendKey(appendNumbers(nil, 0, 8, 1000), bounds.Smallest), bounds.Largest), 10, 20)
	withFields := func(fields ...uint64) []byte {
		return appendNumbers(append([]byte{tagTable}, plain...), append(fields, fieldEnd)...)
	}
	return [][]byte{
		appendNumbers(appendField([]byte{tagComparer}, []byte("name")), tagOldestLog, 4, tagPreviousLog, 3, tagNextFile, 9, tagLastSequence, 20),
		append([]byte{tagPlainTable}, plain...),
		appendNumbers(entry(original.Replacement(5, 1000, bounds, nil)), tagDeletedTable, 5, 5),
		entry(original.Replacement(6, 1000, bounds, bounds)),
		entry(original.Replacement(7, 1000, nil, bounds)),
		appendNumbers(withFields(fieldVirtual, 3, fieldPrefix, 1, 'p', fieldSuffix, 1, 's'), tagNewBacking, 3, 2000, tagDeletedBacking, 2),
		appendNumbers(withFields(fieldBlobReferences, 1, 1, 4, 500), tagNewBlob, 4, 11, 600, 500, 1700000000, tagDeletedBlob, 4, 4),
	}
}

// An edit is either refused with a code, or gives a version that survives being written and read.
func FuzzVersionEdit(f *testing.F) {
	for _, edit := range sampleEdits() {
		version := newVersion()
		if err := version.apply(edit); err != nil {
			f.Fatalf("the sample %x gave %v, want it to be read", edit, err)
		}
		f.Add(edit)
		f.Add(edit[:len(edit)-1])
	}
	path := filepath.Join(f.TempDir(), "MANIFEST-000001")
	f.Fuzz(func(t *testing.T, edit []byte) {
		version := newVersion()
		if err := version.apply(edit); err != nil {
			if code := store.CodeOf(err); code != store.CodeDamaged && code != store.CodeUnsupported {
				t.Fatalf("got %v with the code %q, want damaged or unsupported", err, code)
			}
			return
		}
		version.NextFile = max(version.NextFile, 1)
		if err := os.WriteFile(path, version.Manifest(), 0o600); err != nil {
			t.Fatal(err)
		}
		read, err := readHistory(path, filepath.Base(path), Position{})
		read.last.Position = Position{}
		if err != nil || !reflect.DeepEqual(read.last, version) {
			t.Fatalf("read back %+v with the error %v, want %+v", read.last, err, version)
		}
	})
}
