package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
)

func newForgetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget EXECUTOR", Short: "Take an executor that is gone for good out of future plans",
		Args: needOne("one executor's name, as `tamp status` shows"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(func(ctx context.Context, args []string) error {
			return a.withClient(func(ctx context.Context, c *client.Client) error {
				if err := c.Forget(ctx, args[0]); err != nil {
					return err
				}
				if a.out.JSON {
					term.PrintJSON(a.out, messages.ForgetRequest{Executor: args[0]})
				} else {
					a.out.Stdout.Say("Forgot executor %s; its stores are untouched.", args[0])
				}
				return nil
			})(ctx, nil)
		}),
	}
	connectionFlags(a, cmd)
	return cmd
}
