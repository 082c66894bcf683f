package codec

import "github.com/tamp/tamp/pkg/store"

// envelope is the stored form of a value together with the version of its format.
type envelope[T any] struct {
	Version int `json:"version"`
	Body    T   `json:"body"`
}

// Seal encodes body as msgpack under a format version.
func Seal[T any](version int, body T) ([]byte, error) {
	return Pack(envelope[T]{Version: version, Body: body})
}

// Unseal decodes what Seal made under the same version. Data of a later version fails with
// CodeUnsupported, and any other unreadable data with CodeDamaged.
func Unseal[T any](version int, data []byte) (T, error) {
	sealed, err := Unpack[envelope[T]](data)
	switch {
	case sealed.Version > version:
		return *new(T), NewerFormat(sealed.Version, version)
	case err != nil:
		return *new(T), store.Errorf(store.CodeDamaged, "%w", err)
	case sealed.Version != version:
		return *new(T), store.Errorf(store.CodeDamaged, "it has no format version")
	}
	return sealed.Body, nil
}

// NewerFormat is the error for data that a later release wrote.
func NewerFormat(found, known int) error {
	return store.Errorf(store.CodeUnsupported, "format %d is newer than this tamp reads (%d); upgrade tamp", found, known)
}
