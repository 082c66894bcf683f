package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/term"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// parsedValue is a pflag.Value that reads its text with a function.
type parsedValue[T any] struct {
	into  *T
	kind  string
	parse func(string) (T, error)
	text  string
}

func (p *parsedValue[T]) String() string { return p.text }
func (p *parsedValue[T]) Type() string   { return p.kind }

func (p *parsedValue[T]) Set(text string) (err error) {
	p.text = text
	*p.into, err = p.parse(text)
	return err
}

// parsedFlag defines a flag whose text parse reads. kind is the placeholder in the help, such
// as SIZE.
func parsedFlag[T any](flags *pflag.FlagSet, into *T, name, kind string, parse func(string) (T, error), usage string) {
	flags.Var(&parsedValue[T]{into: into, kind: kind, parse: parse}, name, usage)
}

// choiceFlag defines a flag that takes one of the choices, and offers them to shell
// completion.
func choiceFlag[T ~string](cmd *cobra.Command, flags *pflag.FlagSet, into *T, name, usage string, choices ...T) {
	var names []string
	for _, choice := range choices {
		names = append(names, string(choice))
	}
	parsedFlag(flags, into, name, "NAME", func(text string) (T, error) {
		text = strings.ToLower(strings.TrimSpace(text))
		if slices.Contains(names, text) {
			return T(text), nil
		}
		return "", errors.New("use " + term.Either(names))
	}, term.Either(names)+": "+usage)
	// It fails only for a flag that is missing, or already has a completion.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

// nameFlag defines a flag that takes any text but the empty one, so that an unset shell
// variable cannot widen a scope.
func nameFlag(flags *pflag.FlagSet, into *string, name, kind, usage string) {
	parsedFlag(flags, into, name, kind, func(text string) (string, error) {
		if text == "" {
			return "", errors.New("it is empty; give a value, or leave the flag out")
		}
		return text, nil
	}, usage)
}

// firstGiven returns the first of the named flags that the command line sets, with its dashes.
func firstGiven(flags *pflag.FlagSet, names ...string) (string, bool) {
	if i := slices.IndexFunc(names, flags.Changed); i >= 0 {
		return "--" + names[i], true
	}
	return "", false
}

// flagNames returns the names of all the flags in a set.
func flagNames(flags *pflag.FlagSet) []string {
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return names
}

var (
	scopeFlagNames  = []string{"cluster", "database", "table", "partition"}
	layoutFlagNames = []string{"compression", "bloom-bits", "block-size", "index", "page-size"}
)

// scopeFlags defines the flags that select a part of a cluster.
func scopeFlags(flags *pflag.FlagSet, scope *messages.Scope) {
	flags.BoolVar(&scope.Cluster, "cluster", false, "scope: every store of the cluster")
	nameFlag(flags, &scope.Database, "database", "NAME", "scope: one database")
	nameFlag(flags, &scope.Table, "table", "NAME", "scope: one table of --database")
	nameFlag(flags, &scope.Partition, "partition", "NAME", "scope: one partition of --table")
}

// layoutFlags defines the flags that describe the target of a migration.
func layoutFlags(cmd *cobra.Command, layout *store.Layout) {
	flags := cmd.Flags()
	choiceFlag(cmd, flags, &layout.Compression, "compression", "the compression to migrate to", store.NoCompression, store.Snappy, store.Zstd, store.MinLZ)
	parsedFlag(flags, &layout.BloomBits, "bloom-bits", "N", parseBloomBits, "the bloom filter bits per key to migrate to; 0 for no filter")
	parsedFlag(flags, &layout.BlockSize, "block-size", "SIZE", parseLayoutSize, "the table block size to migrate to, such as 32KiB")
	choiceFlag(cmd, flags, &layout.Index, "index", "the table index to migrate to", store.FlatIndex, store.PartitionedIndex)
	parsedFlag(flags, &layout.PageSize, "page-size", "SIZE", parseLayoutSize, "the bbolt page size to migrate to, such as 16KiB")
}

// parseBloomBits reads the bits per key of a bloom filter, where 0 means no filter.
func parseBloomBits(text string) (int, error) {
	bits, err := strconv.Atoi(strings.TrimSpace(text))
	switch {
	case err != nil || bits < 0 || bits > store.MaxBloomBits:
		return 0, fmt.Errorf("use a whole number from 0 to %d", store.MaxBloomBits)
	case bits == 0:
		return store.NoBloom, nil
	}
	return bits, nil
}

// parseLayoutSize reads the size of a block or a page.
func parseLayoutSize(text string) (int, error) {
	bytes, err := units.ParseSize(text)
	if err == nil && (bytes == 0 || bytes > store.MaxBlockSize) {
		return 0, errors.New("the size is out of range; write one like 16KiB")
	}
	return int(bytes), err
}

// searchFlags defines the flags that say how paths are searched for stores.
func searchFlags(flags *pflag.FlagSet, search *external.Search) {
	flags.BoolVarP(&search.Recursive, "recursive", "r", false, "find the stores under each PATH")
	parsedFlag(flags, &search.Exclude, "exclude", "GLOB", func(glob string) ([]string, error) {
		return append(search.Exclude, glob), external.ValidateExclude(glob)
	}, "leave out the paths that end in a match, and all under them; may be repeated")
}
