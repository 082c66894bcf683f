package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/demo"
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

// runDemo builds bloated stores, compacts them and prints the proof that their content is
// unchanged. It then does the same for a hosted table.
func runDemo(ctx context.Context, a *app) error {
	surviveBrokenPipe() // so that the stores are always removed
	var result term.Report
	proofs, err := demo.Run(ctx, a.out.Stderr, func(stores map[string]store.Store, paths map[string]string) (err error) {
		for name, path := range paths {
			stores[name] = external.At(path)
		}
		if result, err = compactDemoStores(ctx, a, stores); err != nil {
			return err
		}
		err = operationError(result.Operation)
		if err != nil || !a.out.JSON {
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
	staged, err := demo.RunStaged(ctx, a.out.Stderr)
	if err != nil {
		return err
	}
	if !a.out.JSON {
		a.out.StagedProof(staged)
	}
	table, err := demoTable(ctx, a)
	if err != nil {
		return err
	}
	if a.out.JSON {
		term.PrintJSON(a.out, struct {
			term.Report
			Proofs []demo.Proof     `json:"proofs"`
			Staged demo.StagedProof `json:"staged"`
			Table  demo.TableProof  `json:"table"`
		}{result, proofs, staged, table})
		return nil
	}
	a.out.TableProof(table)
	a.out.Stderr.Say("")
	a.out.Stderr.Say("Next: `tamp inspect -r DIR` shows what your own stores could give back.")
	return nil
}

// demoTable hosts the demo's table in a temporary directory, writes to it and compacts it.
func demoTable(ctx context.Context, a *app) (proof demo.TableProof, err error) {
	dir, err := os.MkdirTemp("", "tamp-demo-")
	if err != nil {
		return proof, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	a.out.Stderr.Say("")
	a.out.Stderr.Say("Hosting the table %s: inserts, then an upsert and a delete, then a compaction.", demo.Menu.TableName)
	err = withPrivateCluster(ctx, a, dir, nil, func(runCtx context.Context, c *client.Client) (err error) {
		proof, err = demo.RunTable(ctx, c, func(scope messages.Scope) error {
			result, err := runLocal(ctx, runCtx, a, c, messages.CompactRequest{Scope: scope, Mode: store.Optimize})
			if err != nil {
				return err
			}
			return operationError(result.Operation)
		})
		return err
	})
	if ctx.Err() != nil {
		return proof, errInterrupted
	}
	return proof, err
}

// compactDemoStores compacts the stores through a private cluster. It no longer uses them when
// it returns.
func compactDemoStores(ctx context.Context, a *app, stores map[string]store.Store) (result term.Report, err error) {
	err = withPrivateCluster(ctx, a, "", stores, func(runCtx context.Context, c *client.Client) (err error) {
		// The rate is limited, as it would be for a store in use.
		result, err = runLocal(ctx, runCtx, a, c, messages.CompactRequest{Scope: messages.Scope{Cluster: true}, Rate: 20e6})
		return err
	})
	return result, err
}

// withPrivateCluster calls use with a client of a cluster in this process, whose executor is
// embedded as a store's owner would embed it. The cluster hosts tables if tablesDir is not
// empty.
func withPrivateCluster(ctx context.Context, a *app, tablesDir string, stores map[string]store.Store, use func(runCtx context.Context, c *client.Client) error) error {
	server, err := startPrivateServer(a)
	if err != nil {
		return err
	}
	runCtx, cancel := a.withForceCancel(ctx)
	defer cancel()
	n := node.New(runCtx, a.nodeConfig(server.Connect, streams.Options{Memory: true}))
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
