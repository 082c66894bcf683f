package client

import (
	"cmp"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/pkg/store"
)

// refusals explain a request's silence. NATS drops what a user may not send, and
// says so only in the connection's last error, whose handler belongs to the caller.
type refusals struct {
	nc *nats.Conn
	// earlier came before the request, perhaps under other permissions.
	earlier error
}

func (c *Client) refusals() refusals { return refusals{c.js.Conn(), c.js.Conn().LastError()} }

// of returns an error with CodePermission if NATS has refused the inbox, or a message
// whose subject starts with one of the prefixes.
func (r refusals) of(prefixes ...string) error {
	last := r.nc.LastError()
	if !errors.Is(last, nats.ErrPermissionViolation) {
		return nil
	}
	// NATS has one error for every refusal, and names the action and the subject only in its text.
	// The inbox is subscribed to once, so its refusal lasts.
	if inbox := cmp.Or(r.nc.Opts.InboxPrefix, "_INBOX"); strings.Contains(last.Error(), `Subscription to "`+inbox+".") {
		return store.WithRemedy(store.Errorf(store.CodePermission,
			"this NATS user may not receive replies under %s; give its role's inbox prefix", inbox),
			store.Remedy{Kind: store.RemedySetInboxPrefix})
	}
	_, rest, _ := strings.Cut(last.Error(), `Publish to "`)
	subject, _, _ := strings.Cut(rest, `"`)
	for _, prefix := range prefixes {
		if !errors.Is(last, r.earlier) && strings.HasPrefix(subject, prefix) {
			return store.Errorf(store.CodePermission, "this NATS user may not publish to %s; log in with a role that may", subject)
		}
	}
	return nil
}
