//go:build !linux

package offline

// isOnDisk trusts a sync that has succeeded, since there is no common way to read past the cache.
func isOnDisk(string) (bool, error) { return true, nil }
