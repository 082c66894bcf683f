package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tamp/tamp/pkg/client"
)

func newStatusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show a cluster's services, executors and stores",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.oneShot(a.withClient(func(ctx context.Context, c *client.Client) error {
			status, err := c.Status(ctx)
			if err == nil {
				a.out.Status(status)
				a.out.WarnIfNoTracker(status.NoTracker)
			}
			return err
		})),
	}
	connectionFlags(a, cmd)
	return cmd
}
