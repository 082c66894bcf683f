//go:build !linux && !darwin

package swap

import "os"

func copyAttributes(_, _ *os.File) error { return nil }
