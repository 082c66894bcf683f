//go:build cgo

package lsm_test

const cgo = true
