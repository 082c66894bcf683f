package term

import (
	"fmt"
	"math"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

// DescribeStore prints what `tamp inspect` found in one store.
func (s *Screen) DescribeStore(path string, info store.Info) {
	fmt.Fprintln(s, s.Paint(bold, text.Printable(path)))
	s.field("engine", "%s, format %d", info.Engine, info.Format)
	if layout := info.Layout.String(); layout != "" {
		s.field("layout", "%s", layout)
	}
	s.field("size", "%s", Size(info.Size))
	switch {
	case info.Exact:
		s.field("reclaimable", "%s", SizeOf(info.Reclaimable, info.Size))
	case info.Unmeasured: // A note says why.
		s.field("reclaimable", "unknown")
	case info.InUse:
		s.field("reclaimable", "about %s; an estimate, because the store is in use", SizeOf(info.Reclaimable, info.Size))
	default:
		s.field("reclaimable", "about %s; an estimate from a sample, and --exact counts it", SizeOf(info.Reclaimable, info.Size))
	}
	if info.Staged != nil {
		s.field("staged", "%s", describeStaged(*info.Staged))
	}
	s.field("other files", "%s", Size(info.Other))
	s.drawLevels(info)
	if pages := info.Pages; pages != nil {
		verb := "are"
		if pages.Free == 1 {
			verb = "is"
		}
		s.field("pages", "%d, of which %d %s free; live data along the file:", pages.Total, pages.Free, verb)
		fmt.Fprintf(s, "  %12s %s\n", "", s.Paint(cyan, sparkline(pages.Fill)))
	}
	for _, note := range info.Notes {
		s.field("note", "%s", note)
	}
}

// ListParts prints the largest parts of a store, if there are any.
func (s *Screen) ListParts(engine store.Engine, parts []store.Part) {
	if len(parts) == 0 {
		return
	}
	heading := "  BUCKET"
	if engine == store.Pebble {
		heading = "  KEY PREFIX"
	}
	rows := [][]Cell{{Left(heading), Right("LIVE"), Right("GARBAGE")}}
	for _, part := range parts {
		rows = append(rows, []Cell{Left("  " + part.Name), Right(Size(part.Bytes)), Right(SizeOf(part.Garbage, part.Bytes+part.Garbage))})
	}
	s.Say("")
	s.Table(rows)
}

// drawLevels prints a bar for each level of a Pebble store that has sstables.
func (s *Screen) drawLevels(info store.Info) {
	const width = 32
	largest := int64(1)
	for _, level := range info.Levels {
		largest = max(largest, level.Size)
	}
	for _, level := range info.Levels {
		if level.Tables == 0 {
			continue
		}
		filled := int(math.Ceil(width * float64(level.Size) / float64(largest)))
		detail := fmt.Sprintf("%7s in %s", Size(level.Size), Count(level.Tables, "table"))
		if level.Layout != info.Layout && level.Layout != (store.Layout{}) {
			detail += "; " + text.Printable(level.Layout.String())
		}
		fmt.Fprintf(s, "  %s %s%s %s\n", s.Paint(dim, fmt.Sprintf("L%-11d", level.Level)),
			s.Paint(cyan, strings.Repeat("█", filled)), s.Paint(dim, strings.Repeat("·", width-filled)), detail)
	}
}

// sparkline draws shares from 0 to 1 as blocks of different heights. Only a share of 0 is a
// dot.
func sparkline(shares []float64) string {
	heights := []rune("·▁▂▃▄▅▆▇█")
	top := len(heights) - 1
	var line strings.Builder
	for _, share := range shares {
		line.WriteRune(heights[min(max(int(math.Ceil(share*float64(top))), 0), top)])
	}
	return line.String()
}
