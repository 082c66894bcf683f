package cli

import (
	"context"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/streams"
)

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "demo", Short: "Build bloated stores, compact them, and prove their content unchanged; then host a table",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(func(ctx context.Context, _ []string) error { return a.demo(ctx) }),
	}
}

func (a *app) demo(ctx context.Context) error {
	outliveReaders() // so that the stores are always removed
	var result report
	proofs, err := demo.Run(ctx, a.stderr, func(stores map[string]store.Store, paths map[string]string) (err error) {
		for name, path := range paths {
			stores[name] = external.At(path)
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
	if !a.json {
		a.printProofs(proofs)
	}
	table, err := a.demoTable(ctx)
	if err != nil {
		return err
	}
	if a.json {
		printJSON(a, struct {
			report
			Proofs []demo.Proof    `json:"proofs"`
			Table  demo.TableProof `json:"table"`
		}{result, proofs, table})
		return nil
	}
	a.printTableProof(table)
	a.stderr.say("")
	a.stderr.say("Next: `tamp inspect -r DIR` shows what your own stores could give back.")
	return nil
}

func (a *app) printProofs(proofs []demo.Proof) {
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
}

func (a *app) printTableProof(proof demo.TableProof) {
	rows := [][]cell{{word("KIND"), word("KEY"), word("VALUE")}}
	for _, change := range proof.Changelog {
		rows = append(rows, []cell{word(change.Kind.String()), word(change.Key), word(string(change.Value))})
	}
	a.stdout.say("")
	a.stdout.say("The changelog of %s:", proof.TableName)
	a.stdout.table(rows)
	a.stdout.say("Replayed, it gives the same %s as a scan of the compacted table.", count(proof.Rows, "row"))
}

func (a *app) demoTable(ctx context.Context) (proof demo.TableProof, err error) {
	dir, err := os.MkdirTemp("", "tamp-demo-")
	if err != nil {
		return proof, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	a.stderr.say("")
	a.stderr.say("Hosting the table %s: inserts, then an upsert and a delete, then a compaction.", demo.Menu.TableName)
	err = a.withPrivateCluster(ctx, dir, nil, func(alive context.Context, c *client.Client) (err error) {
		proof, err = demo.RunTable(ctx, c, func(scope messages.Scope) error {
			result, err := a.runLocal(ctx, alive, c, messages.CompactRequest{Scope: scope, Mode: store.Optimize})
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
func (a *app) compactLent(ctx context.Context, stores map[string]store.Store) (result report, err error) {
	err = a.withPrivateCluster(ctx, "", stores, func(alive context.Context, c *client.Client) (err error) {
		// Paced, as a store that serves would be.
		result, err = a.runLocal(ctx, alive, c, messages.CompactRequest{Scope: messages.Scope{Cluster: true}, Rate: 20e6})
		return err
	})
	return result, err
}

// withPrivateCluster runs use on a cluster whose executor is embedded as an owner's would
// be. It hosts tables if they have a directory.
func (a *app) withPrivateCluster(ctx context.Context, tablesDir string, stores map[string]store.Store, use func(alive context.Context, c *client.Client) error) error {
	server, err := natsserver.Start(natsserver.Config{Logger: a.log})
	if err != nil {
		return err
	}
	defer server.Close()
	alive, done := a.untilInsisted(ctx)
	defer done()
	node := a.newNode(alive, server.Connect, streams.Options{Memory: true})
	defer node.stop()
	if tablesDir != "" {
		if err := node.startHost(localName, tablesDir, hosting{}); err != nil {
			return err
		}
	}
	c, err := startLocal(node, store.Layout{}, func(exec *executor.Executor) (err error) {
		for name, s := range stores {
			err = errors.Join(err, exec.Add(localBucket(name), s))
		}
		return err
	})
	if ctx.Err() != nil {
		return errInterrupted
	}
	if err == nil {
		err = use(node.ctx, c)
	}
	return node.explain(err)
}
