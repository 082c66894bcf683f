//go:build !cgo

package lsmv1

var errNoZstd error
