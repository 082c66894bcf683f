//go:build cgo

package stagetest

const cgo = true
