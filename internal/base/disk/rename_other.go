//go:build !linux

package disk

import "errors"

func renameExclusively(_, _ string) error { return errors.ErrUnsupported }
