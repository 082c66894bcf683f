package cli

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/closed"
	"github.com/tamp/tamp/internal/demo"
	"github.com/tamp/tamp/internal/embedded"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/streams"
)

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "demo", Short: "Build bloated stores, compact them, and prove their content unchanged",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(func(ctx context.Context, _ []string) error { return a.demo(ctx) }),
	}
}

func (a *app) demo(ctx context.Context) error {
	outliveReaders() // so that the stores are always removed
	var result report
	proofs, err := demo.Run(ctx, a.stderr, func(stores map[string]store.Store, paths map[string]string) (err error) {
		for name, path := range paths {
			stores[name] = closed.At(path)
		}
		if result, err = a.compactLent(ctx, stores); err != nil {
			return err
		}
		if err = verdict(result.Operation); err != nil || !a.json {
			a.stderr.say("")
			a.printReport(result)
		}
		return err
	})
	if err != nil {
		return err
	}
	if a.json {
		printJSON(a, struct {
			report
			Proofs []demo.Proof `json:"proofs"`
		}{result, proofs})
		return nil
	}
	const shown = 16
	rows := [][]cell{{word("STORE"), figure("RECORDS"), word("SHA-256 BEFORE"), word("SHA-256 AFTER")}}
	for _, p := range proofs {
		rows = append(rows, []cell{word(p.Store), figure(strconv.Itoa(p.After.Records)), word(p.Before.SHA256[:shown]), word(p.After.SHA256[:shown]).in(green)})
	}
	a.stdout.say("")
	a.stdout.say("Read back by Pebble and bbolt themselves, the content is unchanged:")
	a.stdout.table(rows)
	for _, p := range proofs {
		if p.Live != nil {
			a.stdout.say("")
			a.stdout.say("%s stayed open, and acknowledged %s during its compaction; the worst took %v.",
				p.Store, count(p.Live.Acknowledged, "write"), p.Live.Worst.Round(10*time.Microsecond))
			a.stdout.say("Reopened, it has all %d of them, beside the records above.", p.Live.Found)
		}
	}
	a.stderr.say("")
	a.stderr.say("Next: `tamp inspect -r DIR` shows what your own stores could give back.")
	return nil
}

// compactLent compacts stores through a private cluster, whose executor is
// embedded as an owner's would be. It has let go of them when it returns.
func (a *app) compactLent(ctx context.Context, stores map[string]store.Store) (report, error) {
	server, err := embedded.Start(embedded.Config{Logger: a.log})
	if err != nil {
		return report{}, err
	}
	defer server.Close()
	alive, done := a.untilInsisted(ctx)
	defer done()
	node := a.newNode(alive, server.Connect, streams.Options{Memory: true})
	defer node.stop()
	c, err := startLocal(node, store.Layout{}, func(exec *executor.Executor) (err error) {
		for name, s := range stores {
			err = errors.Join(err, exec.Add(localBucket(name), s))
		}
		return err
	})
	if ctx.Err() != nil {
		return report{}, errInterrupted
	}
	if err != nil {
		return report{}, node.explain(err)
	}
	// Paced, as a store that serves would be.
	result, err := a.runLocal(ctx, node.ctx, c, messages.CompactRequest{Scope: messages.Scope{Cluster: true}, Rate: 20e6})
	return result, node.explain(err)
}
