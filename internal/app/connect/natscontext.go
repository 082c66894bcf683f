package connect

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tamp/tamp/pkg/store"
)

// natsConfigDir returns the directory in which the nats CLI keeps its contexts on every
// system, or "" if there is no home directory.
func natsConfigDir() string {
	if dir := os.Getenv("XDG_CONFIG_HOME"); dir != "" {
		return filepath.Join(dir, "nats")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".config", "nats")
	}
	return ""
}

// selectedContext returns the name that `nats context select` has saved, if any.
func selectedContext() (string, error) {
	dir := natsConfigDir()
	if dir == "" {
		return "", nil
	}
	name, err := readSmallText(filepath.Join(dir, "context.txt"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", store.Errorf(store.CodeInvalid, "cannot tell which nats context is selected: %w; give --server or --context", err)
	}
	return string(name), nil
}

// readContext reads a context of the nats CLI, given by its name or by the absolute path of
// its file.
func readContext(name string) (Login, error) {
	path := name
	if !filepath.IsAbs(name) {
		dir := natsConfigDir()
		if dir == "" || strings.ContainsAny(name, `/\`) {
			return Login{}, store.Errorf(store.CodeInvalid, "--context takes a name from `nats context ls`, or an absolute path")
		}
		path = filepath.Join(dir, "context", name+".json")
	}
	content, err := readSmallText(path)
	if err != nil {
		return Login{}, store.Errorf(store.CodeInvalid, "cannot read the nats context %q: %w; see `nats context ls`", name, err)
	}
	var saved Login
	var fields map[string]any
	if json.Unmarshal(content, &saved) != nil || json.Unmarshal(content, &fields) != nil {
		// The decoder's error would quote a part of the file.
		return Login{}, store.Errorf(store.CodeInvalid, "%s is not the JSON of a nats context; mend it with `nats context edit`", path)
	}
	// Ignoring one of these fields would reach another JetStream, by another way, or as another user.
	for _, field := range []string{"jetstream_domain", "jetstream_api_prefix", "socks_proxy", "nsc", "user_jwt", "user_seed", "windows_cert_store"} {
		if value := fields[field]; value != nil && value != "" {
			return Login{}, store.Errorf(store.CodeUnsupported, "the nats context %q sets %s, which tamp does not support; use another context, or --server", name, field)
		}
	}
	for _, file := range []*string{&saved.Creds, &saved.NKey, &saved.Cert, &saved.Key, &saved.CA} {
		if rest, ok := strings.CutPrefix(*file, "~/"); ok {
			*file = "$HOME/" + rest
		}
		*file = os.ExpandEnv(*file)
	}
	return saved, nil
}

// readSmallText reads a file of at most maxLoginFile bytes, without a byte order mark or
// surrounding white space.
func readSmallText(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxLoginFile) {
		return nil, errors.New(path + " is not an ordinary file of at most 4 MiB")
	}
	content, err := os.ReadFile(path)
	return bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff"))), err
}
