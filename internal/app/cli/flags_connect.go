package cli

import (
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/connect"
)

// connectionFlags gives cmd the flags that say which NATS to connect to, and as whom.
func connectionFlags(a *app, cmd *cobra.Command) {
	flags := pflag.NewFlagSet("connection", pflag.ContinueOnError)
	flags.SortFlags = false
	loginFlags(flags, &a.login)
	addFlagsApart(cmd, "Connection Flags", flags)
}

// loginFlags defines a flag for each field of l.
func loginFlags(flags *pflag.FlagSet, l *connect.Login) {
	nameFlag(flags, &l.URL, "server", "URL", "NATS servers, separated by commas (default $NATS_URL, or "+nats.DefaultURL+")")
	nameFlag(flags, &l.Context, "context", "NAME", "a context of the nats CLI (default $NATS_CONTEXT, or with no server given, the selected one)")
	nameFlag(flags, &l.User, "user", "NAME", "NATS user (default $NATS_USER)")
	nameFlag(flags, &l.Password, "password", "SECRET", "its password (default $NATS_PASSWORD, which ps does not show)")
	nameFlag(flags, &l.Token, "token", "SECRET", "NATS token (default $NATS_TOKEN, which ps does not show)")
	nameFlag(flags, &l.Creds, "creds", "FILE", "NATS credentials (default $NATS_CREDS)")
	nameFlag(flags, &l.NKey, "nkey", "FILE", "a NATS user's nkey seed (default $NATS_NKEY)")
	nameFlag(flags, &l.CA, "tlsca", "FILE", "require TLS, and trust these authorities (default $NATS_CA)")
	nameFlag(flags, &l.Cert, "tlscert", "FILE", "client certificate for mutual TLS (default $NATS_CERT)")
	nameFlag(flags, &l.Key, "tlskey", "FILE", "its private key (default $NATS_KEY)")
	flags.BoolVar(&l.TLSFirst, "tlsfirst", false, "start TLS before the server's greeting")
	nameFlag(flags, &l.InboxPrefix, "inbox-prefix", "SUBJECT", "where replies arrive, such as _INBOX.viewer (default _INBOX)")
}

// addFlagsApart gives cmd a group of flags, which its help shows under a heading of their own,
// after the rest. Cobra has no groups of flags, so they are hidden while it prints its part.
func addFlagsApart(cmd *cobra.Command, heading string, group *pflag.FlagSet) {
	cmd.Flags().AddFlagSet(group)
	setHidden := func(hidden bool) {
		group.VisitAll(func(flag *pflag.Flag) { flag.Hidden = hidden })
	}
	cobraUsage := cmd.UsageFunc()
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		setHidden(true)
		err := cobraUsage(cmd)
		setHidden(false)
		cmd.Printf("\n%s:\n%s", heading, group.FlagUsages())
		return err
	})
}
