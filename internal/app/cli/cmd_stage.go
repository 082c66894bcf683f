package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/pkg/store"
)

func newStageCommand(a *app) *cobra.Command {
	var search external.Search
	var req store.StageRequest
	var discard bool
	cmd := &cobra.Command{
		Use:   "stage PATH...",
		Short: "Prepare the compaction of Pebble stores while their owner runs",
		Long: `Write smaller replacements for the tables of Pebble stores, while their owner runs.
None of the owner's files changes. "tamp apply" swaps the replacements in during a restart.
Ctrl-C keeps what is finished, and the next run goes on from there.`,
		Example: `  tamp stage ./chaindata --rate 20MB
  tamp stage -r ~/.gaia/data --budget 50GB --dry-run
  tamp stage ./chaindata --discard`,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	searchFlags(flags, &search)
	budgetFlag(flags, &req.Budget)
	parsedFlag(flags, &req.Rate, "rate", "SIZE", units.ParseRate, "most bytes written a second, such as 20MB")
	flags.BoolVar(&req.DryRun, "dry-run", false, "write nothing; show what would be staged and freed")
	flags.BoolVar(&discard, "discard", false, "remove the staged work")
	cmd.RunE = a.oneShot(func(ctx context.Context, paths []string) error {
		search.Paths = paths
		if other, given := firstGiven(flags, "budget", "rate", "dry-run"); discard && given {
			return usagef("--discard only removes the staged work; leave out %s", other)
		}
		if discard {
			return eachStaged(ctx, a, search, term.Discarded, func(_ string, s *external.Store) (store.Staging, error) {
				size, err := s.Discard()
				return store.Staging{Staged: size}, err
			})
		}
		step := term.Staged
		if req.DryRun {
			step = term.WouldStage
		}
		return eachStaged(ctx, a, search, step, func(path string, s *external.Store) (store.Staging, error) {
			req.OnProgress = a.out.ProgressLines(path)
			staging, err := s.Stage(ctx, req)
			req.StagedElsewhere += staging.Staged
			if ctx.Err() != nil && !req.DryRun {
				a.out.Stderr.Say("the finished work stays staged, and the next run goes on from there")
			}
			return staging, err
		})
	})
	return cmd
}

func newApplyCommand(a *app) *cobra.Command {
	var search external.Search
	var verify bool
	cmd := &cobra.Command{
		Use:   "apply PATH...",
		Short: "Swap in the staged work of Pebble stores, while their owner is stopped",
		Long: `Swap in what "tamp stage" has prepared and is still valid. The owner must be stopped, and
deletes the replaced tables when it starts. With nothing staged, or work that has gone stale,
this says so and succeeds at once, so it can run before every start of the owner.`,
		Example: "  tamp apply ./chaindata\n  tamp apply -r ~/.gaia/data",
		RunE: a.oneShot(func(ctx context.Context, paths []string) error {
			search.Paths = paths
			return eachStaged(ctx, a, search, term.Applied, func(_ string, s *external.Store) (store.Staging, error) { return s.Apply(ctx, verify) })
		}),
	}
	searchFlags(cmd.Flags(), &search)
	cmd.Flags().BoolVar(&verify, "verify", false, "also compare a digest of all content, which reads the whole store twice")
	return cmd
}

// budgetFlag defines the flag that limits the staged work.
func budgetFlag(flags *pflag.FlagSet, budget *store.Budget) {
	parsedFlag(flags, budget, "budget", "SIZE|PERCENT", parseBudget,
		"most extra disk for staged work: a size for all stores, or a share of each (default 10%); never over half of the free space")
}

// parseBudget reads a size, or a percentage.
func parseBudget(text string) (budget store.Budget, err error) {
	if strings.Contains(text, "%") {
		budget.Share, err = units.ParseShare(text)
	} else {
		budget.Bytes, err = units.ParseSize(text)
	}
	// A small number without a unit is almost certainly a percentage without its sign.
	if err == nil && budget.Share == 0 && budget.Bytes < 1000 {
		err = errors.New("write a size like 50GB, or a percentage above 0% with its sign")
	}
	return budget, err
}

// eachStaged does one step of staging to every store that the search finds, and prints the
// results. It goes on past a store that fails, and fails at the end.
func eachStaged(ctx context.Context, a *app, search external.Search, step term.StagingStep, do func(path string, s *external.Store) (store.Staging, error)) error {
	if len(search.Paths) == 0 {
		return usagef("name a Pebble store, or with -r a directory of them")
	}
	surviveBrokenPipe()
	found, err := external.Find(ctx, search)
	if err != nil {
		return err
	}
	report := term.StagingReport{Step: step, Stores: []term.StagedStore{}}
	failures := advice.Problems(found.Problems)
	for _, path := range found.Stores {
		staging, err := do(path, external.At(path))
		switch {
		case err == nil:
			report.Stores = append(report.Stores, term.StagedStore{Path: path, Staging: staging})
		case ctx.Err() != nil:
			failures = advice.Problems{store.Errorf(store.CodeCancelled, "cancelled at %s; no content is lost", path)}
		case search.Recursive && errors.Is(err, store.CodeUnsupported):
			found.Skipped = append(found.Skipped, external.Skip{Path: path, Reason: err.Error()})
		default:
			failures = append(failures, fmt.Errorf("%s: %w", path, err))
		}
		if err != nil && ctx.Err() != nil {
			break
		}
	}
	a.out.Skipped(found)
	// An apply also runs before an owner's first start, when there is no store yet.
	if len(failures) == 0 && len(report.Stores) == 0 && step != term.Applied {
		failures = advice.Problems{nothingFoundError{paths: search.Paths, skipped: found.Skipped}}
	}
	report.Skipped = append([]external.Skip{}, found.Skipped...)
	if len(failures) > 0 {
		err = failures
		report.Error = a.out.ErrorOf(failures)
	}
	a.out.Staging(report)
	return err
}
