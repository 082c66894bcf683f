//go:build !linux

package compare

import "go.etcd.io/bbolt"

// ReadAhead does nothing on this system.
func ReadAhead(*bbolt.Tx) {}
