package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/telemetry"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// metricsFile is the --metrics-file of `tamp compact`, and the stores that the run has measured.
type metricsFile struct {
	path   string
	stores []telemetry.StoreSizes
	// downtime is the longest for which the run had a service stopped.
	downtime time.Duration
}

// metricsFileFlag defines --metrics-file.
func metricsFileFlag(flags *pflag.FlagSet) *metricsFile {
	m := new(metricsFile)
	nameFlag(flags, &m.path, "metrics-file", "FILE", "write the outcome there, for node_exporter's textfile collector")
	return m
}

// wrap returns an action that calls run and then writes the file, however the run ended. It
// writes nothing if the command line was wrong.
func (m *metricsFile) wrap(opts *compactOptions, run action) action {
	return func(ctx context.Context, args []string) error {
		if m.path == "" {
			return run(ctx, args)
		}
		if opts.detach {
			return usagef("--metrics-file needs the operation's end, which --detach does not wait for; give one or the other")
		}
		file := telemetry.Textfile(m.path)
		if err := file.Check(); err != nil {
			return store.Errorf(store.CodeInvalid, "--metrics-file: %w", err)
		}
		failure := run(ctx, args)
		if isUsageError(failure) {
			return failure
		}
		err := file.Write(telemetry.Run{Ended: time.Now(), DryRun: opts.request.DryRun, Failed: failure != nil, Stores: m.stores, Downtime: m.downtime})
		switch {
		case err == nil:
			return failure
		case failure == nil:
			return fmt.Errorf("the run succeeded, but --metrics-file was not written: %w", err)
		}
		return fmt.Errorf("%w; and --metrics-file was not written: %v", failure, err) //nolint:errorlint // the run's error gives the status
	}
}

// record keeps the sizes of the stores that were compacted or estimated.
func (m *metricsFile) record(r term.Report) {
	if m.path == "" {
		return
	}
	m.downtime = r.LongestDowntime
	for _, b := range r.Results {
		sizes := telemetry.StoreSizes{Name: r.Name(b.Bucket, b.Executor)}
		switch {
		case b.Estimate != nil:
			sizes.Size = b.Estimate.Before
			sizes.Reclaimable = new(b.Estimate.Before - b.Estimate.Live)
		case b.Result != nil:
			sizes.Size = b.Result.After
			sizes.Pinned = &b.Result.Pinned
			if b.Result.Skipped == "" && r.Mode != store.Migrate { // After a skip or a migration, the garbage is unknown.
				sizes.Reclaimable = new(int64)
			}
		default:
			continue
		}
		m.stores = append(m.stores, sizes)
	}
}

// fetch asks the cluster for every bucket of op and records them, because a printed report has
// only the first ones.
func (m *metricsFile) fetch(ctx context.Context, c *client.Client, op messages.Operation) {
	if m.path == "" {
		return
	}
	// Some of the buckets would give wrong sums, so after an error the file has only the outcome.
	if all, err := term.Gather(ctx, c, op, term.ClusterNames, messages.MaxBuckets); err == nil {
		m.record(all)
	}
}
