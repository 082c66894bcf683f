package disk

// IsReadOnly is false, because Windows reports a read-only volume only when it is written.
func IsReadOnly(string) bool { return false }
