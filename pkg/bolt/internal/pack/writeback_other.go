//go:build !linux

package pack

import "os"

func startWriteback(*os.File, int64, int64) {}
