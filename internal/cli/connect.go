package cli

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/store"
)

func (a *app) serverFlag(cmd *cobra.Command) {
	nameFlag(cmd.Flags(), &a.server, "server", "URL", "NATS servers, separated by commas (default $NATS_URL, or "+nats.DefaultURL+")")
}

// connect fails at once if no server answers, and afterwards never gives up.
func (a *app) connect(name string) (*nats.Conn, error) {
	servers := cmp.Or(a.server, os.Getenv("NATS_URL"), nats.DefaultURL)
	nc, err := nats.Connect(servers,
		nats.Name("tamp "+name),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			a.log.Error("lost NATS; reconnecting", "error", err)
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) {
			a.log.Info("reconnected to NATS", "url", withoutSecrets(nc.ConnectedUrl()))
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			a.log.Error("NATS reports an error", "error", err)
		}),
	)
	shown := withoutSecrets(servers)
	_, malformed := errors.AsType[*url.Error](err)
	switch {
	case err == nil:
		return nc, nil
	case malformed, strings.Contains(servers, "@") && strings.ContainsAny(userInfo(servers), "/?#"):
		// The library's error would quote a part of the password.
		return nil, store.Errorf(store.CodeInvalid, "%s is not a NATS URL; write it like nats://host:4222, and percent-encode a password", shown)
	case errors.Is(err, nats.ErrAuthorization):
		return nil, store.Errorf(store.CodePermission, "NATS at %s refused the login; check the user and password, or the token, in the URL", shown)
	}
	return nil, store.Errorf(store.CodeUnavailable, "cannot reach NATS at %s: %w; check --server or NATS_URL, or start `tamp serve all`", shown, err)
}

// userInfo is the login of the first URL that has one.
func userInfo(servers string) string {
	login, _, _ := strings.Cut(servers, "@")
	if i := strings.LastIndex(login, "://"); i >= 0 {
		return login[i+len("://"):]
	}
	return login
}

// withoutSecrets drops all that precedes an @, since a lone user name is a
// token. It does not parse, so it also cleans what is malformed.
func withoutSecrets(servers string) string {
	var shown []string
	for server := range strings.SplitSeq(servers, "://") {
		shown = append(shown, server[strings.LastIndex(server, "@")+1:])
	}
	return strings.Join(shown, "://")
}

// withClient runs a command that talks to a cluster.
func (a *app) withClient(run func(ctx context.Context, c *client.Client) error) action {
	return func(ctx context.Context, _ []string) error {
		nc, err := a.connect("cli")
		if err != nil {
			return err
		}
		defer nc.Close()
		c, err := client.New(nc)
		if err != nil {
			return err
		}
		return run(ctx, c)
	}
}
