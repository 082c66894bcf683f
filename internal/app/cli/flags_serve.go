package cli

import (
	"cmp"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/connect"
	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/internal/app/node"
	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/blob/s3"
	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/internal/tablehost"
)

// accessFlags defines the flags that say who may connect to the embedded NATS server. Their
// names differ from those of the connection flags, so that one configuration can serve a
// server and its clients.
func accessFlags(flags *pflag.FlagSet, access *natsserver.Access) {
	nameFlag(flags, &access.User, "listen-user", "NAME", "require this user of NATS clients")
	parsedFlag(flags, &access.Password, "listen-password", "SECRET", parseSecret, "and this password; prefer $TAMP_LISTEN_PASSWORD, which ps does not show")
	parsedFlag(flags, &access.Token, "listen-token", "SECRET", parseSecret, "or require this token; prefer $TAMP_LISTEN_TOKEN")
	nameFlag(flags, &access.Cert, "listen-tlscert", "FILE", "require TLS, with this server certificate")
	nameFlag(flags, &access.Key, "listen-tlskey", "FILE", "its private key")
	nameFlag(flags, &access.ClientCA, "listen-tlsca", "FILE", "require client certificates from these authorities")
	flags.BoolVar(&access.Anyone, "listen-no-auth", false, "listen beyond loopback without authentication")
}

// parseSecret reads a password or token of the embedded server, without its line end.
func parseSecret(text string) (string, error) {
	text = connect.TrimLineEnd(text)
	if text == "" {
		return "", errors.New("it is empty; give a value, or leave the flag out")
	}
	return text, nil
}

// checkAccess rejects an incomplete login, and a certificate or key that cannot be read.
func checkAccess(access natsserver.Access) error {
	return cmp.Or(access.Validate(),
		connect.CheckFile("listen-tlscert", access.Cert), connect.CheckFile("listen-tlskey", access.Key), connect.CheckFile("listen-tlsca", access.ClientCA))
}

// hostingFlags defines the flags of the table host.
func hostingFlags(flags *pflag.FlagSet, h *node.Hosting) {
	flags.BoolVar(&h.Off, "no-tables", false, "host no buckets of tables")
	parsedFlag(flags, &h.Snapshots, "snapshots", "WHERE", parseSnapshotStore,
		"where tables' snapshots go, the same for all executors: nats, a shared directory, or s3://BUCKET/PREFIX (default nats)")
	parsedFlag(flags, &h.Memory, "table-memory", "SIZE", func(text string) (int64, error) {
		bytes, err := units.ParseSize(text)
		if err == nil && bytes < tablehost.MinMemory {
			err = errors.New("give at least 16MiB")
		}
		return bytes, err
	}, "memory for all hosted buckets together (default 512MiB)")
}

// parseSnapshotStore opens the place that --snapshots names. It returns nil for NATS, which is
// the default.
func parseSnapshotStore(where string) (blob.Store, error) {
	switch {
	case strings.EqualFold(where, "nats"):
		return nil, nil
	case strings.Contains(where, "://"):
		return s3.Open(where)
	}
	// The directory is never made here: a share that is not mounted must not pass for an empty one.
	if info, err := os.Stat(where); err != nil || !info.IsDir() {
		return nil, errors.New("there is no such directory; make or mount it, or give nats or s3://BUCKET/PREFIX")
	}
	path, err := disk.Abs(where)
	return blob.Dir(path), err
}

// httpFlags defines the flags of a service's HTTP endpoints.
func httpFlags(flags *pflag.FlagSet, o *node.HTTPOptions) {
	parsedFlag(flags, &o.Address, "http", "ADDRESS", parseHTTPAddress, "serve the console, /metrics, /healthz and /readyz there, such as 127.0.0.1:8080")
	parsedFlag(flags, &o.Password, "http-password", "SECRET", parsePassword, "require it for the console and /metrics; prefer $TAMP_HTTP_PASSWORD, which ps does not show")
	flags.BoolVar(&o.NoAuth, "http-no-auth", false, "allow --http beyond loopback without a password")
}

// parseHTTPAddress reads HOST:PORT, and replaces localhost with the loopback address.
func parseHTTPAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(strings.TrimSpace(text))
	if _, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil {
		return "", errors.New("write it as HOST:PORT, such as 127.0.0.1:8080")
	}
	if strings.EqualFold(host, "localhost") { // A resolver might give another address.
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port), nil
}

// parsePassword reads the HTTP password. It drops surrounding white space, because a secret
// made from a file often has a line end.
func parsePassword(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return "", errors.New("it is empty; give a value, or leave the flag out")
	}
	return text, nil
}
