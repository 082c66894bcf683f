package compactor

import "fmt"

// countLinked allows for a cell whose bottom table stays on the disk after it has
// been replaced. Its live data is then stored twice.
func (p *Plan) countLinked(c Cell) {
	if c.bottom != nil && c.bottom.Linked {
		p.Linked += c.bottom.Size
		p.LinkedCost += min(c.bottom.Size, c.live())
	}
}

// LinkedNote explains why n bytes of old files are not freed.
func LinkedNote(n int64) string {
	return fmt.Sprintf("links keep %s of the old files on disk: they have other hard links, as in a checkpoint or a backup, "+
		"or are symbolic links; that space is freed when the other copies are removed", Bytes(n))
}
