//go:build cgo

package lsmv1

import "github.com/tamp/tamp/pkg/store"

// With cgo, Pebble v1 uses the C zstd library, at the version that Pebble v2
// requires of this module. It then cannot read its own tables.
var errNoZstd = store.Errorf(store.CodeUnsupported, "the store uses zstd, which Pebble v1 cannot read in a build with cgo; "+
	"use a tamp built with CGO_ENABLED=0")
