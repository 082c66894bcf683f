package cli

import (
	"context"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/closed"
	"github.com/tamp/tamp/internal/demo"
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
	proofs, err := demo.Run(ctx, a.stderr, func(dir string) (err error) {
		opts := compactOptions{search: closed.Search{Paths: []string{dir}, Recursive: true}}
		if result, err = a.compactPaths(ctx, opts, dir+string(filepath.Separator)); err != nil {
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
	a.stderr.say("")
	a.stderr.say("Next: `tamp inspect -r DIR` shows what your own stores could give back.")
	return nil
}
