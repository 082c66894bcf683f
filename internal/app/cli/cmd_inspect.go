package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// inspection is the JSON result of `tamp inspect`.
type inspection struct {
	Stores  []inspectedStore `json:"stores"`
	Skipped []external.Skip  `json:"skipped"`
	Error   *messages.Error  `json:"error,omitempty"`
}

// inspectedStore is one store of an inspection.
type inspectedStore struct {
	Path string `json:"path"`
	store.Info
	// Top is set when --top was given.
	Top []store.Part `json:"top,omitzero"`
}

func newInspectCommand(a *app) *cobra.Command {
	var search external.Search
	var exact bool
	var top int
	var cluster etcdOptions
	cmd := &cobra.Command{
		Use:     "inspect {PATH... | --etcd URL}",
		Short:   "Show what stores hold and could give back, changing nothing",
		Example: "  tamp inspect ./chaindata --exact\n  tamp inspect ./member/snap/db --top 5\n  tamp inspect -r /var/lib/node",
	}
	cmd.RunE = a.oneShot(func(ctx context.Context, paths []string) error {
		if cmd.Flags().Changed("etcd") {
			return inspectEtcd(ctx, a, &cluster, cmd.Flags(), paths)
		}
		if err := refuseEtcdFlags(cmd.Flags(), "user", "password"); err != nil {
			return err
		}
		search.Paths = paths
		if len(paths) == 0 {
			return usagef("name what to inspect: a store, or with -r a directory of them")
		}
		return inspect(ctx, a, search, exact, top)
	})
	etcdFlags := newEtcdFlags(&cluster)
	etcdLoginFlags(etcdFlags, &cluster)
	addFlagsApart(cmd, "etcd Flags", etcdFlags)
	searchFlags(cmd.Flags(), &search)
	cmd.Flags().BoolVar(&exact, "exact", false, "read all content to count the garbage of a store that is not in use")
	parsedFlag(cmd.Flags(), &top, "top", "N", parseTop, "list the N largest bbolt buckets or Pebble key prefixes")
	return cmd
}

// parseTop reads the number of parts to list.
func parseTop(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 || n > store.MaxTop {
		return 0, fmt.Errorf("use a whole number from 1 to %d", store.MaxTop)
	}
	return n, nil
}

// inspectStore describes one store, with its top largest parts.
func inspectStore(ctx context.Context, path string, exact bool, top int) (inspectedStore, error) {
	info, err := external.At(path).Inspect(ctx, exact)
	inspected := inspectedStore{Path: path, Info: info}
	if err != nil || top == 0 || info.Unmeasured {
		return inspected, err
	}
	parts, err := external.At(path).Top(ctx, top)
	inspected.Top = append([]store.Part{}, parts...)
	return inspected, err
}

// inspect describes every store that the search finds. It goes on past a store that it cannot
// read, and fails at the end.
func inspect(ctx context.Context, a *app, search external.Search, exact bool, top int) error {
	found, err := external.Find(ctx, search)
	if err != nil {
		return err
	}
	result := inspection{Stores: []inspectedStore{}}
	failures := advice.Problems(found.Problems)
	var total, reclaimable int64
	exactTotal, unmeasured := true, false
	for _, path := range found.Stores {
		info, err := inspectStore(ctx, path, exact, top)
		switch {
		case ctx.Err() != nil:
			return errInterrupted
		case search.Recursive && errors.Is(err, store.CodeUnsupported):
			found.Skipped = append(found.Skipped, external.Skip{Path: path, Reason: err.Error()})
		case err != nil:
			failures = append(failures, fmt.Errorf("%s: %w", path, err))
		default:
			if !a.out.JSON {
				if len(result.Stores) > 0 {
					a.out.Stdout.Say("")
				}
				a.out.Stdout.DescribeStore(path, info.Info)
				a.out.Stdout.ListParts(info.Engine, info.Top)
			}
			result.Stores = append(result.Stores, info)
			exactTotal = exactTotal && info.Exact
			unmeasured = unmeasured || info.Unmeasured
			total += info.Size
			reclaimable += info.Reclaimable
		}
	}
	if len(result.Stores) > 1 && !a.out.JSON {
		a.out.Stdout.Say("")
		figure := term.SizeOf(reclaimable, total)
		if unmeasured {
			figure = "at least " + figure
		} else if !exactTotal {
			figure = "about " + figure
		}
		a.out.Stdout.Say("%s take %s, of which %s is reclaimable.", term.Count(len(result.Stores), "store"), term.Size(total), figure)
	}
	a.out.Skipped(found)
	if len(failures) == 0 && len(result.Stores) == 0 {
		failures = advice.Problems{nothingFoundError{paths: search.Paths, skipped: found.Skipped}}
	}
	if len(failures) > 0 {
		err = failures
		result.Error = a.out.ErrorOf(failures)
	}
	if a.out.JSON {
		result.Skipped = append([]external.Skip{}, found.Skipped...)
		term.PrintJSON(a.out, result)
	}
	return err
}
