package compactor

import "fmt"

// countLinked adds the cell's bottom table to the plan's linked bytes, if a link keeps it
// on the disk after it has been replaced. Its live data is then stored twice.
func (p *Plan) countLinked(c Cell) {
	if c.bottom != nil && c.bottom.Linked {
		p.Linked += c.bottom.Size
		p.LinkedCost += min(c.bottom.Size, c.live())
	}
}

// LinkedNote returns the note that explains why n bytes of old files are not freed.
func LinkedNote(n int64) string {
	return fmt.Sprintf("links keep %s of the old files on disk: they have other hard links, as in a checkpoint or a backup, "+
		"or are symbolic links; that space is freed when the other copies are removed", Bytes(n))
}
