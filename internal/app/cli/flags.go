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

// parsed is a flag whose text a function reads.
type parsed[T any] struct {
	into  *T
	kind  string
	parse func(string) (T, error)
	text  string
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return p.kind }

func (p *parsed[T]) Set(text string) (err error) {
	p.text = text
	*p.into, err = p.parse(text)
	return err
}

func parsedFlag[T any](flags *pflag.FlagSet, into *T, name, kind string, parse func(string) (T, error), usage string) {
	flags.Var(&parsed[T]{into: into, kind: kind, parse: parse}, name, usage)
}

func choiceFlag[T ~string](cmd *cobra.Command, flags *pflag.FlagSet, into *T, name, usage string, choices ...T) {
	var names []string
	for _, choice := range choices {
		names = append(names, string(choice))
	}
	parsedFlag(flags, into, name, "NAME", func(text string) (T, error) {
		if text = strings.ToLower(strings.TrimSpace(text)); slices.Contains(names, text) {
			return T(text), nil
		}
		return "", errors.New("use " + term.Either(names))
	}, term.Either(names)+": "+usage)
	// It fails only for a flag that is missing, or already has a completion.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

// nameFlag refuses the empty text: an unset shell variable must not widen a scope.
func nameFlag(flags *pflag.FlagSet, into *string, name, kind, usage string) {
	parsedFlag(flags, into, name, kind, func(text string) (string, error) {
		if text == "" {
			return "", errors.New("it is empty; give a value, or leave the flag out")
		}
		return text, nil
	}, usage)
}

// given is the first of the named flags that the command line sets, if any.
func given(flags *pflag.FlagSet, names ...string) (string, bool) {
	if i := slices.IndexFunc(names, flags.Changed); i >= 0 {
		return "--" + names[i], true
	}
	return "", false
}

var (
	scopeFlagNames  = []string{"cluster", "database", "table", "partition"}
	layoutFlagNames = []string{"compression", "bloom-bits", "block-size", "index", "page-size"}
)

func scopeFlags(flags *pflag.FlagSet, scope *messages.Scope) {
	flags.BoolVar(&scope.Cluster, "cluster", false, "scope: every store of the cluster")
	nameFlag(flags, &scope.Database, "database", "NAME", "scope: one database")
	nameFlag(flags, &scope.Table, "table", "NAME", "scope: one table of --database")
	nameFlag(flags, &scope.Partition, "partition", "NAME", "scope: one partition of --table")
}

func layoutFlags(cmd *cobra.Command, layout *store.Layout) {
	flags := cmd.Flags()
	choiceFlag(cmd, flags, &layout.Compression, "compression", "the compression to migrate to", store.NoCompression, store.Snappy, store.Zstd, store.MinLZ)
	parsedFlag(flags, &layout.BloomBits, "bloom-bits", "N", parseBloomBits, "the bloom filter bits per key to migrate to; 0 for no filter")
	parsedFlag(flags, &layout.BlockSize, "block-size", "SIZE", parseLayoutSize, "the table block size to migrate to, such as 32KiB")
	choiceFlag(cmd, flags, &layout.Index, "index", "the table index to migrate to", store.FlatIndex, store.PartitionedIndex)
	parsedFlag(flags, &layout.PageSize, "page-size", "SIZE", parseLayoutSize, "the bbolt page size to migrate to, such as 16KiB")
}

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

func parseLayoutSize(text string) (int, error) {
	bytes, err := units.ParseSize(text)
	if err == nil && (bytes == 0 || bytes > store.MaxBlockSize) {
		return 0, errors.New("the size is out of range; write one like 16KiB")
	}
	return int(bytes), err
}

func searchFlags(flags *pflag.FlagSet, search *external.Search) {
	flags.BoolVarP(&search.Recursive, "recursive", "r", false, "find the stores under each PATH")
	parsedFlag(flags, &search.Exclude, "exclude", "GLOB", func(glob string) ([]string, error) {
		return append(search.Exclude, glob), external.ValidateExclude(glob)
	}, "leave out the paths that end in a match, and all under them; may be repeated")
}
