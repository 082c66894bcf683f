package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/internal/app/node"
	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/streams"
)

func newDemoCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "demo", Short: "Build bloated stores, compact them, and prove their content unchanged; then host a table",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(func(ctx context.Context, _ []string) error { return runDemo(ctx, a) }),
	}
}

func runDemo(ctx context.Context, a *app) error {
	outliveReaders() // so that the stores are always removed
	var result term.Report
	proofs, err := demo.Run(ctx, a.out.Stderr, func(stores map[string]store.Store, paths map[string]string) (err error) {
		for name, path := range paths {
			stores[name] = external.At(path)
		}
		if result, err = compactLent(ctx, a, stores); err != nil {
			return err
		}
		if err = verdict(result.Operation); err != nil || !a.out.JSON {
			a.out.Stderr.Say("")
			a.out.Report(result)
		}
		return err
	})
	if err != nil {
		return err
	}
	if !a.out.JSON {
		a.out.Proofs(proofs)
	}
	table, err := demoTable(ctx, a)
	if err != nil {
		return err
	}
	if a.out.JSON {
		term.PrintJSON(a.out, struct {
			term.Report
			Proofs []demo.Proof    `json:"proofs"`
			Table  demo.TableProof `json:"table"`
		}{result, proofs, table})
		return nil
	}
	a.out.TableProof(table)
	a.out.Stderr.Say("")
	a.out.Stderr.Say("Next: `tamp inspect -r DIR` shows what your own stores could give back.")
	return nil
}

func demoTable(ctx context.Context, a *app) (proof demo.TableProof, err error) {
	dir, err := os.MkdirTemp("", "tamp-demo-")
	if err != nil {
		return proof, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	a.out.Stderr.Say("")
	a.out.Stderr.Say("Hosting the table %s: inserts, then an upsert and a delete, then a compaction.", demo.Menu.TableName)
	err = withPrivateCluster(ctx, a, dir, nil, func(alive context.Context, c *client.Client) (err error) {
		proof, err = demo.RunTable(ctx, c, func(scope messages.Scope) error {
			result, err := runLocal(ctx, alive, a, c, messages.CompactRequest{Scope: scope, Mode: store.Optimize})
			if err != nil {
				return err
			}
			return verdict(result.Operation)
		})
		return err
	})
	if ctx.Err() != nil {
		return proof, errInterrupted
	}
	return proof, err
}

// compactLent has let go of the stores when it returns.
func compactLent(ctx context.Context, a *app, stores map[string]store.Store) (result term.Report, err error) {
	err = withPrivateCluster(ctx, a, "", stores, func(alive context.Context, c *client.Client) (err error) {
		// Paced, as a store that serves would be.
		result, err = runLocal(ctx, alive, a, c, messages.CompactRequest{Scope: messages.Scope{Cluster: true}, Rate: 20e6})
		return err
	})
	return result, err
}

// withPrivateCluster runs use on a cluster whose executor is embedded as an owner's would
// be. It hosts tables if they have a directory.
func withPrivateCluster(ctx context.Context, a *app, tablesDir string, stores map[string]store.Store, use func(alive context.Context, c *client.Client) error) error {
	server, err := natsserver.Start(natsserver.Config{Logger: a.log})
	if err != nil {
		return err
	}
	defer server.Close()
	alive, done := a.untilInsisted(ctx)
	defer done()
	n := node.New(alive, a.nodeConfig(server.Connect, streams.Options{Memory: true}))
	defer n.Stop()
	if tablesDir != "" {
		if err := n.StartTableHost(node.LocalName, tablesDir, node.Hosting{}); err != nil {
			return err
		}
	}
	c, err := n.StartLocal(store.Layout{}, func(exec *executor.Executor) (err error) {
		for name, s := range stores {
			err = errors.Join(err, exec.Add(node.LocalBucket(name), s))
		}
		return err
	})
	if ctx.Err() != nil {
		return errInterrupted
	}
	if err == nil {
		err = use(n.Context(), c)
	}
	return n.Explain(err)
}
