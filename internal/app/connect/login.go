package connect

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/tamp/tamp/pkg/store"
)

// Login says where to connect, and as whom. Its JSON is that of a `nats` CLI context.
type Login struct {
	URL         string `json:"url"`
	User        string `json:"user"`
	Password    string `json:"password"`
	Token       string `json:"token"`
	Creds       string `json:"creds"`
	NKey        string `json:"nkey"`
	Cert        string `json:"cert"`
	Key         string `json:"key"`
	CA          string `json:"ca"`
	TLSFirst    bool   `json:"tls_first"`
	InboxPrefix string `json:"inbox_prefix"`
	Context     string `json:"-"`
}

// loginFromEnvironment returns the login that the NATS_ variables give.
func loginFromEnvironment() Login {
	return Login{
		URL: os.Getenv("NATS_URL"), Context: os.Getenv("NATS_CONTEXT"),
		User: os.Getenv("NATS_USER"), Password: os.Getenv("NATS_PASSWORD"), Token: os.Getenv("NATS_TOKEN"),
		Creds: os.Getenv("NATS_CREDS"), NKey: os.Getenv("NATS_NKEY"),
		Cert: os.Getenv("NATS_CERT"), Key: os.Getenv("NATS_KEY"), CA: os.Getenv("NATS_CA"),
	}
}

// resolveLogin fills in what the flags leave open. A context ranks just below
// whatever named it, so that NATS_URL cannot redirect the secrets of --context.
func resolveLogin(flags, env Login) (Login, error) {
	name := cmp.Or(flags.Context, env.Context)
	var err error
	if name == "" && flags.URL == "" && env.URL == "" {
		if name, err = selectedContext(); err != nil {
			return Login{}, err
		}
	}
	var saved Login
	if name != "" {
		if saved, err = readContext(name); err != nil {
			return Login{}, err
		}
	}
	if flags.Context != "" {
		return flags.over(saved).over(env), nil
	}
	return flags.over(env).over(saved), nil
}

// over returns l with its empty fields filled from lower. It never mixes the credentials of
// two identities.
func (l Login) over(lower Login) Login {
	if cmp.Or(l.User, l.Token, l.Creds, l.NKey) == "" {
		l.User = lower.User
		l.Token = lower.Token
		l.Creds = lower.Creds
		l.NKey = lower.NKey
	}
	if l.User == lower.User || l.User != "" && lower.User == "" {
		l.Password = cmp.Or(l.Password, lower.Password)
	}
	l.URL = cmp.Or(l.URL, lower.URL)
	l.InboxPrefix = cmp.Or(l.InboxPrefix, lower.InboxPrefix)
	l.Cert = cmp.Or(l.Cert, lower.Cert)
	l.Key = cmp.Or(l.Key, lower.Key)
	l.CA = cmp.Or(l.CA, lower.CA)
	l.TLSFirst = l.TLSFirst || lower.TLSFirst
	return l
}

// options returns the login as options of the NATS client. It reads each file once to report a
// bad one. The client reads them again at every reconnect, and so picks up renewed ones.
func (l Login) options() ([]nats.Option, error) {
	if err := l.validate(); err != nil {
		return nil, err
	}
	var options []nats.Option
	switch {
	case l.Password != "":
		options = append(options, nats.UserInfo(l.User, TrimLineEnd(l.Password)))
	case l.User != "" || l.Token != "": // as in the nats CLI, a lone user is a token
		options = append(options, nats.Token(TrimLineEnd(cmp.Or(l.Token, l.User))))
	}
	if l.Creds != "" {
		options = append(options, nats.UserCredentials(l.Creds))
	}
	if l.NKey != "" {
		option, err := nats.NkeyOptionFromSeed(l.NKey)
		if err != nil {
			return nil, store.Errorf(store.CodeInvalid, "--nkey: %s holds no user's seed, which starts with SU", l.NKey)
		}
		options = append(options, option)
	}
	if l.CA != "" {
		options = append(options, nats.RootCAs(l.CA))
	}
	if l.Cert != "" {
		options = append(options, nats.ClientCert(l.Cert, l.Key))
	}
	if l.TLSFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	if l.InboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(l.InboxPrefix))
	}
	trial := nats.Options{TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12}}
	for _, option := range options {
		if err := option(&trial); err != nil {
			return nil, store.Errorf(store.CodeInvalid, "cannot use the settings for NATS: %w", err)
		}
	}
	return options, nil
}

// TrimLineEnd drops the line end that a secret often has when it was made from a file.
func TrimLineEnd(secret string) string { return strings.TrimRight(secret, "\r\n") }

// validate rejects settings that contradict each other, and files that cannot be used.
func (l Login) validate() error {
	switch {
	case l.Password != "" && l.User == "":
		return UsageError("a password needs a user; give --user or NATS_USER")
	case l.User != "" && l.Token != "":
		return UsageError("give a user or a token, not both")
	case l.Creds != "" && l.NKey != "":
		return UsageError("give --creds or --nkey, not both")
	case (l.Cert == "") != (l.Key == ""):
		return UsageError("mutual TLS needs both --tlscert and --tlskey")
	}
	err := cmp.Or(CheckFile("creds", l.Creds), CheckFile("nkey", l.NKey),
		CheckFile("tlsca", l.CA), CheckFile("tlscert", l.Cert), CheckFile("tlskey", l.Key))
	if err != nil || l.Creds == "" {
		return err
	}
	content, err := os.ReadFile(l.Creds)
	if err != nil {
		return err
	}
	// The library would send all of any other file to the server as the JWT, a seed too.
	jwt, _ := nkeys.ParseDecoratedJWT(slices.Clone(content))
	if _, err := nkeys.ParseDecoratedUserNKey(content); err != nil || !jwtShape.MatchString(jwt) {
		return store.Errorf(store.CodeInvalid, "--creds: %s does not hold a user's JWT and seed; for a lone seed, use --nkey", l.Creds)
	}
	return nil
}

var jwtShape = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w-]+\s*$`)

// maxLoginFile bounds a context, key or bundle of certificates.
const maxLoginFile = 4 << 20

// CheckFile returns an error unless the flag's path is empty or a small, readable file. It
// does not quote a path that it cannot open, because that may be the secret itself, given in
// place of its file.
func CheckFile(flag, path string) error {
	if path == "" {
		return nil
	}
	info, err := os.Stat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Size() > maxLoginFile) {
		return store.Errorf(store.CodeInvalid, "--%s: %s is not an ordinary file of at most 4 MiB", flag, path)
	}
	if err == nil {
		var file *os.File
		file, err = os.Open(path)
		if err == nil {
			return file.Close()
		}
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return store.Errorf(store.CodeInvalid, "cannot read the file for --%s: %w; the flag, its variable, the --config file or the context must give its path", flag, err)
}

// UsageError reports settings that contradict each other, which no server could accept.
type UsageError string

func (e UsageError) Error() string { return string(e) }

// Unwrap gives the error its code.
func (e UsageError) Unwrap() error { return store.CodeInvalid }
