// Package connect opens the command line's connections to NATS. It merges the login from
// flags, the environment and a context of the nats CLI, and explains a failure without
// showing a secret.
package connect

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/store"
)

// Dialer opens connections to NATS.
type Dialer struct {
	// Login holds what the flags gave. The environment and the nats context fill in the rest.
	Login Login
	Log   *slog.Logger
	// OnPermissionError, if set, is called when NATS refuses a new service a subject that it
	// needs. Set it before the first Dial.
	OnPermissionError func(error)
}

// Dial connects as "tamp <name>". It fails at once if no server answers, and afterwards never gives up.
func (d *Dialer) Dial(name string) (*nats.Conn, error) {
	login, err := resolveLogin(d.Login, loginFromEnvironment())
	if err != nil {
		return nil, err
	}
	options, err := login.options()
	if err != nil {
		return nil, err
	}
	servers := cmp.Or(login.URL, nats.DefaultURL)
	if hasBrokenLogin(servers) { // the library would look a part of it up as a host
		return nil, notAURL(servers)
	}
	started := time.Now()
	nc, err := nats.Connect(servers, append(options,
		nats.Name("tamp "+name),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			d.Log.Error("lost NATS; reconnecting", "error", err)
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) {
			d.Log.Info("reconnected to NATS", "url", withoutSecrets(nc.ConnectedUrl()))
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			switch violation := errors.Is(err, nats.ErrPermissionViolation); {
			case violation && d.OnPermissionError == nil: // pkg/client reports those that matter
				d.Log.Debug("NATS refused a subject", "error", err)
			case violation && time.Since(started) < startupPeriod && ownSubject.MatchString(err.Error()):
				d.OnPermissionError(store.Errorf(store.CodePermission, "%s: %w; give it its role's login and --inbox-prefix", name, err))
			default:
				d.Log.Error("NATS reports an error", "error", err)
			}
		}),
	)...)
	if err != nil {
		return nil, explainConnect(servers, err)
	}
	if err := provision.CheckVersion(nc); err != nil {
		nc.Close()
		return nil, err
	}
	return nc, nil
}

// startupPeriod is how long after connecting a permissions violation stops a service. Later
// ones are only logged, so that a mistake in the server's configuration does not cancel running jobs.
const startupPeriod = 10 * time.Second

// ownSubject matches the refusal of a subject that a service itself needs, as opposed to
// a reply subject that a caller chose.
// NATS names the refused subject only in the text of its error.
var ownSubject = regexp.MustCompile(`Subscription to |Publish to "\$(JS\.API|KV|O)\.`)

// explainConnect turns a failure to connect into an error that names the cause and the flags
// to check.
func explainConnect(servers string, err error) error {
	shown := withoutSecrets(servers)
	_, malformed := errors.AsType[*url.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case malformed: // the library's error would quote a part of the password
		return notAURL(servers)
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired), errors.Is(err, nats.ErrAuthRevoked), errors.Is(err, nats.ErrAccountAuthExpired):
		return store.Errorf(store.CodePermission, "NATS at %s refused the login; check --user and --password, --token, --creds, --nkey or --context", shown)
	case errors.Is(err, nats.ErrNkeysNotSupported):
		return store.Errorf(store.CodePermission, "NATS at %s takes no nkeys; log in another way", shown)
	case untrusted:
		return store.Errorf(store.CodePermission, "cannot trust NATS at %s: %w; give its authority with --tlsca, and use a name from its certificate", shown, err)
	case errors.Is(err, nats.ErrSecureConnWanted):
		return store.Errorf(store.CodePermission, "NATS at %s offers no TLS, so no login was sent; turn TLS on there, or leave out the TLS settings", shown)
	case errors.Is(err, nats.ErrTLS), strings.Contains(err.Error(), "remote error: tls:"): // crypto/tls exports no type for a peer's alert
		return store.Errorf(store.CodePermission, "TLS with NATS at %s failed: %w; if it wants a client certificate, check --tlscert and --tlskey", shown, err)
	}
	return store.Errorf(store.CodeUnavailable, "cannot reach NATS at %s: %w; check --server, NATS_URL or the nats context, or start `tamp serve all`", shown, err)
}

// notAURL returns the error for a malformed list of servers, without its secrets.
func notAURL(servers string) error {
	return store.Errorf(store.CodeInvalid, "%s is not a NATS URL; write it like nats://host:4222, and percent-encode a password", withoutSecrets(servers))
}

// urlStart matches the scheme of each URL in a list.
var urlStart = regexp.MustCompile(`(?i)(^|,)\s*(nats|tls|wss?)://`)

// hasBrokenLogin reports whether a URL's login has a character that would end it early.
func hasBrokenLogin(servers string) bool {
	return slices.ContainsFunc(urlStart.Split(servers, -1), func(run string) bool {
		login, _, found := strings.Cut(run, "@")
		return found && strings.ContainsAny(login, "/?#,")
	})
}

// withoutSecrets drops everything between a scheme and an @, because even a lone user name is
// a token. It does not parse the URLs, so it also cleans malformed ones.
func withoutSecrets(servers string) string {
	var shown strings.Builder
	schemes := append(urlStart.FindAllString(servers, -1), "")
	for i, run := range urlStart.Split(servers, len(schemes)) {
		shown.WriteString(run[strings.LastIndex(run, "@")+1:] + schemes[i])
	}
	return shown.String()
}

// Arguments returns the flags that take a suggested command to the same cluster, each with a
// leading space and quoted for a shell. They hold no secret.
func (l *Login) Arguments() (argument string) {
	for _, flag := range [][2]string{{"server", withoutSecrets(l.URL)}, {"context", l.Context}, {"inbox-prefix", l.InboxPrefix}} {
		if value := flag[1]; plainWord.MatchString(value) {
			argument += " --" + flag[0] + " " + value
		} else if value != "" {
			argument += " --" + flag[0] + " '" + strings.ReplaceAll(value, "'", `'\''`) + "'"
		}
	}
	return argument
}

var plainWord = regexp.MustCompile(`^[\w.,:/-]+$`)
