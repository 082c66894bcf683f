package disk

// Writeback starts writing a growing file to the disk piece by piece, so that its final
// sync is short.
type Writeback struct{ size, started int64 }

// Wrote counts n more bytes, and starts writing each piece that they complete.
func (w *Writeback) Wrote(fd uintptr, n int, piece int64) {
	w.size += int64(n)
	if whole := (w.size - w.started) / piece * piece; whole > 0 {
		StartWriteback(fd, w.started, whole)
		w.started += whole
	}
}
