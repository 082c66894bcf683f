package cli

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/config"
	"github.com/tamp/tamp/internal/app/node"
	"github.com/tamp/tamp/internal/external/hooks"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// storeOf reads one store of a configuration file. It is written either as the text of a
// --store flag, or as keys with values.
func storeOf(ctx context.Context, item config.Value) (node.StoreGlob, error) {
	if !item.HasKeys() {
		text, err := item.Text("store")
		if err != nil {
			return node.StoreGlob{}, err
		}
		table, path, _ := strings.Cut(text, "=")
		return globIn(item, table, strings.TrimSpace(path))
	}

	if item.HasKey("etcd") {
		return etcdStoreOf(item)
	}

	var table, path, group string
	var commands hooks.Commands
	flags := pflag.NewFlagSet("store", pflag.ContinueOnError)
	nameFlag(flags, &table, "table", "D.T[.P]", "")
	nameFlag(flags, &path, "path", "GLOB", "")
	parsedFlag(flags, &group, "group", "NAME", func(name string) (string, error) { return name, messages.ValidateGroup(name) }, "")
	commandFlag(flags, &commands.Leads, "leads", "")
	hookFlags(flags, &commands)
	settings, err := item.Settings(flagNames(flags))
	if err != nil {
		return node.StoreGlob{}, err
	}
	scripts := map[string]*string{"stop": &commands.Stop, "start": &commands.Start, "run": &commands.Run, "ready": &commands.Ready, "leads": &commands.Leads}
	for _, setting := range settings {
		if err := setting.Apply(flags.Lookup(setting.Key)); err != nil {
			return node.StoreGlob{}, err
		}
		if script := scripts[setting.Key]; script != nil {
			if err := hooks.CheckSyntax(ctx, *script); err != nil {
				return node.StoreGlob{}, setting.Errorf("%s: %w", setting.Key, err)
			}
		}
	}

	switch stops := commands.Stop != ""; {
	case table == "" || path == "":
		return node.StoreGlob{}, item.Errorf("a store needs `table: DATABASE.TABLE` and `path: GLOB` or `etcd: URL`")
	case commands.Staged && !stops:
		return node.StoreGlob{}, item.Errorf("staged needs stop and start")
	case commands.Budget != (store.Budget{}) && !commands.Staged:
		return node.StoreGlob{}, item.Errorf("budget needs `staged: true`")
	case commands.Run != "" && (stops || commands.Start != "" || commands.MaxDowntime != 0):
		return node.StoreGlob{}, item.Errorf("run has the owner compact itself, with no downtime; leave out stop, start and max-downtime")
	case stops != (commands.Start != ""), !commands.Hooked() && commands.MaxDowntime+commands.ReadyTimeout != 0:
		return node.StoreGlob{}, item.Errorf("this store needs both stop and start")
	case group == "" && commands.Leads != "":
		return node.StoreGlob{}, item.Errorf("leads needs a group to lead")
	case group == "" && !commands.Hooked() && commands.Ready != "":
		return node.StoreGlob{}, item.Errorf("ready needs stop and start, or a group, or run")
	}
	glob, err := globIn(item, table, path)
	commands.Dir = item.Dir()
	glob.Commands = commands
	glob.Group = group
	return glob, err
}

// globIn returns the glob of a store in a configuration file. A relative path starts at the
// file's directory.
func globIn(item config.Value, table, path string) (node.StoreGlob, error) {
	if path != "" && !filepath.IsAbs(path) && !strings.HasPrefix(path, "~/") {
		// The file's own directory is a name, not a pattern.
		path = filepath.Join(node.QuoteGlob(filepath.ToSlash(item.Dir())), path)
	}
	if strings.Contains(table, "=") {
		return node.StoreGlob{}, item.Errorf("table: write it as DATABASE.TABLE[.PARTITION], without =")
	}
	glob, err := node.ParseStoreGlob(table + "=" + path)
	if err != nil {
		return node.StoreGlob{}, item.Errorf("store: %w", err)
	}
	return glob, nil
}
