package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/config"
	"github.com/tamp/tamp/internal/external/etcd"
	"github.com/tamp/tamp/internal/format/units"
)

var (
	// etcdctlFlagNames are the flags that etcdctl has too, apart from its login. Each has an
	// ETCDCTL_ variable.
	etcdctlFlagNames = []string{"cacert", "cert", "key", "insecure-skip-tls-verify", "dial-timeout", "command-timeout"}
	// etcdFlagNames are the flags that have a meaning only for etcd.
	etcdFlagNames = slices.Concat(etcdctlFlagNames, []string{"etcd", "quota", "health-timeout", "drop-revisions", "keep-revisions"})
)

// etcdOptions are the flags, or the keys of a configured store, that describe an etcd cluster.
type etcdOptions struct {
	// urls is checked only after parsing, because the parser's errors repeat the value, and a
	// URL may hold a password.
	urls   string
	config etcd.Config
}

// newEtcdFlags returns the flags that say how to reach an etcd cluster.
func newEtcdFlags(o *etcdOptions) *pflag.FlagSet {
	flags := pflag.NewFlagSet("etcd", pflag.ContinueOnError)
	flags.SortFlags = false
	c := &o.config
	nameFlag(flags, &o.urls, "etcd", "URL", "client URLs of a running etcd cluster, separated by commas; --user NAME[:PASSWORD] and --password are then etcd's")
	nameFlag(flags, &c.CACert, "cacert", "FILE", "trust these authorities (default $ETCDCTL_CACERT)")
	nameFlag(flags, &c.Cert, "cert", "FILE", "client certificate (default $ETCDCTL_CERT)")
	nameFlag(flags, &c.Key, "key", "FILE", "its private key (default $ETCDCTL_KEY)")
	flags.BoolVar(&c.InsecureSkipTLSVerify, "insecure-skip-tls-verify", false, "accept any certificate from etcd")
	parsedFlag(flags, &c.DialTimeout, "dial-timeout", "TIME", units.ParsePositiveDuration, "longest wait for a connection (default 2s)")
	parsedFlag(flags, &c.CommandTimeout, "command-timeout", "TIME", units.ParsePositiveDuration, "longest wait for the answer to a short request (default 5s)")
	parsedFlag(flags, &c.Quota, "quota", "SIZE", parseQuota, "the quota of members that do not report theirs, such as 2GiB")
	return flags
}

// etcdLoginFlags defines etcd's login, where no flags for NATS have these names.
func etcdLoginFlags(flags *pflag.FlagSet, o *etcdOptions) {
	nameFlag(flags, &o.config.User, "user", "NAME[:PASSWORD]", "etcd user (default $ETCDCTL_USER)")
	nameFlag(flags, &o.config.Password, "password", "SECRET", "its password (default $ETCDCTL_PASSWORD, which ps does not show)")
}

// etcdJobFlags defines the flags that say how an etcd cluster is compacted.
func etcdJobFlags(flags *pflag.FlagSet, o *etcdOptions) {
	c := &o.config
	parsedFlag(flags, &c.HealthTimeout, "health-timeout", "TIME", units.ParsePositiveDuration, "fail if the members are not all healthy for this long (default 1m)")
	flags.BoolVar(&c.DropRevisions, "drop-revisions", false, "first drop the history of every key, which cannot be undone")
	parsedFlag(flags, &c.KeepRevisions, "keep-revisions", "N", parseRevisions, "with --drop-revisions, keep the cluster's latest N revisions")
}

// parseQuota reads the size of a quota.
func parseQuota(text string) (int64, error) {
	bytes, err := units.ParseSize(text)
	if err == nil && bytes == 0 {
		return 0, errors.New("give the size in etcd's --quota-backend-bytes, which is 2GiB by default")
	}
	return bytes, err
}

// parseRevisions reads a count of revisions.
func parseRevisions(text string) (int64, error) {
	count, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || count < 0 {
		return 0, errors.New("use a whole number from 0")
	}
	return count, nil
}

// refuseEtcdFlags rejects the flags for etcd, and any others named, on a command line that
// has no --etcd.
func refuseEtcdFlags(flags *pflag.FlagSet, others ...string) error {
	if name, given := firstGiven(flags, slices.Concat(etcdFlagNames, others)...); given {
		return usagef("%s is for a running etcd; give --etcd URL, or leave it out", name)
	}
	return nil
}

// flagName words a setting of etcd as the command line has it.
func flagName(setting string) string { return "--" + setting }

// cluster returns the cluster that the options describe. What flags does not mark as changed
// comes from etcdctl's variables.
func (o *etcdOptions) cluster(flags *pflag.FlagSet) (*etcd.Cluster, error) {
	for _, name := range etcdctlFlagNames {
		variable := "ETCDCTL_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		if content := os.Getenv(variable); content != "" && !flags.Changed(name) {
			if err := config.Set(flags.Lookup(name), content); err != nil {
				return nil, fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	c := o.config
	c.Endpoints = strings.Split(o.urls, ",")
	c.User, c.Password = etcdLogin(c.User, c.Password, os.Getenv)
	return etcd.New(c)
}

// etcdLogin completes the given user and password from etcdctl's variables. As in etcdctl, the
// user is NAME:PASSWORD only if there is no password besides. A password inside a given user
// takes precedence over the variable.
func etcdLogin(user, password string, getenv func(string) string) (name, secret string) {
	if password == "" && !strings.Contains(user, ":") {
		password = getenv("ETCDCTL_PASSWORD")
	}
	if user == "" {
		user = getenv("ETCDCTL_USER")
	}
	if password == "" {
		user, password, _ = strings.Cut(user, ":")
	}
	return user, password
}
