package row

import (
	"strings"

	"github.com/tamp/tamp/pkg/store"
)

// Kind says what a row does to its key. Its numbers are stored, and never change.
type Kind uint8

// The kinds. The zero Kind is Insert.
const (
	Insert       Kind = 0 // +I
	UpdateBefore Kind = 1 // -U
	UpdateAfter  Kind = 2 // +U
	Delete       Kind = 3 // -D
)

var kindNames = [...]string{"+I", "-U", "+U", "-D"}

// Retracts reports whether a row of this kind removes its key. The other kinds set the
// key.
func (k Kind) Retracts() bool { return k == UpdateBefore || k == Delete }

// String gives +I, -U, +U or -D for a valid kind.
func (k Kind) String() string {
	if k > Delete {
		return "?"
	}
	return kindNames[k]
}

// MarshalText gives +I, -U, +U or -D.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads a kind in either letter case. The empty text is Insert.
func (k *Kind) UnmarshalText(text []byte) error {
	for kind, name := range kindNames {
		if len(text) == 0 || strings.EqualFold(name, string(text)) {
			*k = Kind(kind)
			return nil
		}
	}
	return store.Errorf(store.CodeInvalid, "unknown kind %.20q; use +I, -U, +U or -D", text)
}

// The limits of a row, in bytes.
const (
	MaxKeySize   = 16 << 10
	MaxValueSize = 16 << 20
)

// Row is one change to one key.
type Row struct {
	Kind Kind
	// Key is not empty. Keys are ordered bytewise.
	Key []byte
	// Value is a msgpack map if one of the table's options names a field, and
	// otherwise any bytes.
	Value []byte
}
