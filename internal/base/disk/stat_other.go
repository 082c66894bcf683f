//go:build !linux && !darwin

package disk

import "time"

// Created knows no file's time of creation on this system.
func Created(string) (created time.Time, known bool) { return time.Time{}, false }

// IsMountPoint is false, because this system mounts no single files.
func IsMountPoint(string) bool { return false }
