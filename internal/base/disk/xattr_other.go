//go:build !linux && !darwin

package disk

import "os"

func attributes(*os.File) (map[string][]byte, error) { return nil, nil }

func setAttributes(*os.File, map[string][]byte) error { return nil }

// HasACLs is false, because this system has no Linux ACLs.
func HasACLs(*os.File) bool { return false }
