//go:build !linux && !darwin

package disk

import "time"

// Created reports that the time is unknown, because this system does not record when a
// file was created.
func Created(string) (created time.Time, known bool) { return time.Time{}, false }

// IsMountPoint is false, because this system mounts no single files.
func IsMountPoint(string) bool { return false }
