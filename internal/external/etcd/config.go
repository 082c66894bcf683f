package etcd

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MaxMembers is the most members that a cluster may have, and the most endpoints of a Config.
const MaxMembers = 16

// The default timeouts. The first two are etcdctl's.
const (
	defaultDialTimeout    = 2 * time.Second
	defaultCommandTimeout = 5 * time.Second
	defaultHealthTimeout  = time.Minute
)

// Config says how to reach a cluster, and what a job may do to it. A timeout of zero
// means the default.
type Config struct {
	// Endpoints are client URLs of one cluster. One is enough if the members advertise URLs
	// that can be reached. An endpoint without a scheme is https if a TLS field is set.
	Endpoints []string

	// CACert, Cert and Key name PEM files. They are read for each call, so that an executor
	// picks up a renewed certificate.
	CACert, Cert, Key     string
	InsecureSkipTLSVerify bool
	// User and Password are sent only to Endpoints. The other members get the token that
	// the login returns.
	User, Password string

	// DialTimeout limits the making of a connection, and CommandTimeout a short request.
	DialTimeout, CommandTimeout time.Duration
	// HealthTimeout limits each wait for all voting members to be healthy.
	HealthTimeout time.Duration

	// Quota is the quota in bytes of the members whose status reports none.
	Quota int64
	// DropRevisions has a job drop the history of every key first, apart from the cluster's
	// latest KeepRevisions revisions.
	DropRevisions bool
	KeepRevisions int64

	// SettingName words a setting, such as drop-revisions, for the user who reads a message.
	// By default the name is put in backquotes.
	SettingName func(setting string) string
}

// normalize fills in the defaults and gives each endpoint a scheme, or says what is wrong.
func (c Config) normalize() (Config, error) {
	switch {
	case len(c.Endpoints) == 0 || len(c.Endpoints) > MaxMembers:
		return c, fmt.Errorf("give {etcd} from 1 to %d URLs of one cluster", MaxMembers)
	case (c.Cert == "") != (c.Key == ""):
		return c, errors.New("a client certificate needs both {cert} and {key}")
	case c.User != "" && c.Password == "":
		return c, errors.New("the etcd user has no password; write {user} as NAME:PASSWORD, or give {password} or ETCDCTL_PASSWORD")
	case c.User == "" && c.Password != "":
		return c, errors.New("the etcd password has no user; give {user} or ETCDCTL_USER")
	case c.KeepRevisions < 0:
		return c, errors.New("{keep-revisions} is negative; use 0 to keep only the current values")
	case c.KeepRevisions > 0 && !c.DropRevisions:
		return c, errors.New("{keep-revisions} limits what {drop-revisions} drops; give both, or neither")
	}
	c.DialTimeout = cmp.Or(c.DialTimeout, defaultDialTimeout)
	c.CommandTimeout = cmp.Or(c.CommandTimeout, defaultCommandTimeout)
	c.HealthTimeout = cmp.Or(c.HealthTimeout, defaultHealthTimeout)

	scheme := "http"
	if c.CACert != "" || c.Cert != "" || c.InsecureSkipTLSVerify {
		scheme = "https"
	}
	var endpoints []string
	for _, given := range c.Endpoints {
		endpoint, err := parseEndpoint(given, scheme)
		if err != nil {
			return c, err
		}
		if len(endpoints) > 0 && isHTTPS(endpoint) != isHTTPS(endpoints[0]) {
			return c, errors.New("the etcd URLs mix http and https; give only one kind")
		}
		if !slices.Contains(endpoints, endpoint) {
			endpoints = append(endpoints, endpoint)
		}
	}
	c.Endpoints = endpoints
	return c, nil
}

// parseEndpoint returns an endpoint as SCHEME://HOST:PORT. Its errors do not repeat the
// text, which may hold a password.
func parseEndpoint(given, defaultScheme string) (string, error) {
	given = strings.TrimSpace(given)
	if strings.Contains(given, "@") {
		return "", errors.New("an etcd URL cannot hold a login; give that with {user}")
	}
	if !strings.Contains(given, "://") {
		given = defaultScheme + "://" + given
	}
	malformed := errors.New("write each etcd URL as http://HOST:PORT or https://HOST:PORT, such as https://10.0.0.1:2379")
	parsed, err := url.Parse(given)
	if err != nil {
		return "", malformed
	}
	port, err := strconv.ParseUint(parsed.Port(), 10, 16)
	knownScheme := parsed.Scheme == "http" || parsed.Scheme == "https"
	hasMore := strings.Trim(parsed.Path, "/") != "" || parsed.RawQuery != "" || parsed.Fragment != ""
	if err != nil || port == 0 || !knownScheme || hasMore || parsed.Hostname() == "" {
		return "", malformed
	}
	return parsed.Scheme + "://" + parsed.Host, nil
}

func isHTTPS(endpoint string) bool { return strings.HasPrefix(endpoint, "https://") }

// loadTLS reads the certificates for https URLs.
func (c Config) loadTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.InsecureSkipTLSVerify}
	if c.CACert != "" {
		authorities, err := os.ReadFile(c.CACert)
		if err != nil {
			return nil, fmt.Errorf("read {cacert}: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("{cacert}: %s holds no certificate; name a PEM file", c.CACert)
		}
	}
	if c.Cert != "" {
		pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		if err != nil {
			return nil, fmt.Errorf("read {cert} and {key}: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
