package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// inspection is the JSON result of `tamp inspect`.
type inspection struct {
	Stores  []inspected     `json:"stores"`
	Skipped []external.Skip `json:"skipped"`
	Error   *messages.Error `json:"error,omitempty"`
}

type inspected struct {
	Path string `json:"path"`
	store.Info
}

func (a *app) inspectCommand() *cobra.Command {
	var search external.Search
	var exact bool
	cmd := &cobra.Command{
		Use:     "inspect PATH...",
		Short:   "Show what closed stores hold and could give back, changing nothing",
		Example: "  tamp inspect ./chaindata --exact\n  tamp inspect -r /var/lib/node",
		RunE: a.oneShot(func(ctx context.Context, paths []string) error {
			if search.Paths = paths; len(paths) == 0 {
				return usagef("name what to inspect: a store, or with -r a directory of them")
			}
			return a.inspect(ctx, search, exact)
		}),
	}
	searchFlags(cmd.Flags(), &search)
	cmd.Flags().BoolVar(&exact, "exact", false, "read all content to count the garbage")
	return cmd
}

// inspect goes on past a store that it cannot read, and fails at the end.
func (a *app) inspect(ctx context.Context, search external.Search, exact bool) error {
	found, err := external.Find(ctx, search)
	if err != nil {
		return err
	}
	result, faults := inspection{Stores: []inspected{}}, problems(found.Problems)
	var total, reclaimable int64
	for _, path := range found.Stores {
		info, err := external.At(path).Inspect(ctx, exact)
		switch {
		case ctx.Err() != nil:
			return errInterrupted
		case search.Recursive && errors.Is(err, store.CodeUnsupported):
			found.Skipped = append(found.Skipped, external.Skip{Path: path, Reason: err.Error()})
		case err != nil:
			faults = append(faults, fmt.Errorf("%s: %w", path, err))
		default:
			if !a.json {
				if len(result.Stores) > 0 {
					a.stdout.say("")
				}
				a.stdout.describeStore(path, info)
			}
			result.Stores = append(result.Stores, inspected{Path: path, Info: info})
			total, reclaimable = total+info.Size, reclaimable+info.Reclaimable
		}
	}
	if len(result.Stores) > 1 && !a.json {
		a.stdout.say("")
		a.stdout.say("%s take %s, of which %s is reclaimable.", count(len(result.Stores), "store"), size(total), sizeOf(reclaimable, total))
	}
	a.printSkipped(found)
	if len(faults) == 0 && len(result.Stores) == 0 {
		faults = problems{nothingFound(search, found)}
	}
	if len(faults) > 0 {
		err, result.Error = faults, a.errorOf(faults)
	}
	if a.json {
		result.Skipped = append([]external.Skip{}, found.Skipped...)
		printJSON(a, result)
	}
	return err
}

func (s *screen) describeStore(path string, info store.Info) {
	fmt.Fprintln(s, s.paint(bold, text.Printable(path)))
	s.field("engine", "%s, format %d", info.Engine, info.Format)
	if layout := info.Layout.String(); layout != "" {
		s.field("layout", "%s", layout)
	}
	s.field("size", "%s", size(info.Size))
	switch {
	case info.Exact:
		s.field("reclaimable", "%s", sizeOf(info.Reclaimable, info.Size))
	case len(info.Levels) == 0: // the store could not be opened, as a note says
		s.field("reclaimable", "unknown")
	default:
		s.field("reclaimable", "about %s; --exact counts it", sizeOf(info.Reclaimable, info.Size))
	}
	s.field("other files", "%s", size(info.Other))
	s.drawLevels(info)
	if pages := info.Pages; pages != nil {
		s.field("pages", "%d, of which %d are free; live data along the file:", pages.Total, pages.Free)
		fmt.Fprintf(s, "  %12s %s\n", "", s.paint(cyan, sparkline(pages.Fill)))
	}
	for _, note := range info.Notes {
		s.field("note", "%s", note)
	}
}

func (s *screen) drawLevels(info store.Info) {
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
		detail := fmt.Sprintf("%7s in %s", size(level.Size), count(level.Tables, "table"))
		if level.Layout != info.Layout && level.Layout != (store.Layout{}) {
			detail += "; " + text.Printable(level.Layout.String())
		}
		fmt.Fprintf(s, "  %s %s%s %s\n", s.paint(dim, fmt.Sprintf("L%-11d", level.Level)),
			s.paint(cyan, strings.Repeat("█", filled)), s.paint(dim, strings.Repeat("·", width-filled)), detail)
	}
}

// sparkline draws shares from 0 to 1. Only an empty stretch is a dot.
func sparkline(shares []float64) string {
	heights := []rune("·▁▂▃▄▅▆▇█")
	top := len(heights) - 1
	var line strings.Builder
	for _, share := range shares {
		line.WriteRune(heights[min(max(int(math.Ceil(share*float64(top))), 0), top)])
	}
	return line.String()
}
