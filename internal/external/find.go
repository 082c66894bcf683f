package external

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

// The limits of a search.
const (
	MaxDepth  = 64
	MaxStores = 100_000
	// MaxSkips is the most skipped paths that are listed; the rest are counted.
	MaxSkips = 10_000
)

// Search says where to look for stores.
type Search struct {
	Paths []string
	// Recursive also looks under each path, inside stores too. It follows no
	// symbolic link but the paths themselves, so it stays where it was sent.
	Recursive bool
	// Exclude holds globs. One that matches the last elements of a path, as
	// given or absolute, leaves out that path and all under it.
	Exclude []string
}

// Skip is something that a search left out.
type Skip struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Findings are the outcome of a search.
type Findings struct {
	// Stores names each store once. They may still be locked or damaged.
	Stores  []string
	Skipped []Skip
	// Problems are about the paths of the search that lead to no store.
	Problems []error
	// IdleExcludes matched nothing, and so may be mistyped.
	IdleExcludes []string
}

// ValidateExclude says what is wrong with a glob of Search.Exclude, if anything.
func ValidateExclude(glob string) error {
	if _, err := filepath.Match(glob, ""); err != nil || glob == "" {
		return store.Errorf(store.CodeInvalid, "%q is not a glob; write it like 'snapshots' or '*.bak'", glob)
	}
	return nil
}

// Find looks for stores, and changes nothing.
func Find(ctx context.Context, search Search) (Findings, error) {
	f := finder{search: search, seen: map[identity]string{}}
	f.IdleExcludes = slices.Clone(search.Exclude)
	for _, root := range search.Paths {
		if err := f.root(ctx, root); err != nil {
			return Findings{}, err
		}
	}
	if f.unlisted > 0 {
		f.Skipped = append(f.Skipped, Skip{Path: "...", Reason: fmt.Sprintf("%d more skipped paths", f.unlisted)})
	}
	return f.Findings, nil
}

type finder struct {
	Findings
	search   Search
	seen     map[identity]string // from a store to its first name
	ordinary int                 // files under the current root that are not stores
	unlisted int
}

func (f *finder) root(ctx context.Context, path string) error {
	if f.excluded(path) {
		return nil
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() || !f.search.Recursive {
		if err := Candidate(path); err != nil {
			if f.search.Recursive && !errors.Is(err, store.CodeNotFound) {
				f.skip(path, skipReason(err))
			} else {
				f.Problems = append(f.Problems, fmt.Errorf("%s: %w", path, err))
			}
			return nil
		}
		return f.add(path)
	}
	f.ordinary = 0
	err := f.dir(ctx, path, 0)
	switch {
	case f.ordinary == 1:
		f.skip(path, "1 ordinary file under it")
	case f.ordinary > 1:
		f.skip(path, fmt.Sprintf("%d ordinary files under it", f.ordinary))
	}
	return err
}

func (f *finder) dir(ctx context.Context, path string, depth int) error {
	if depth > MaxDepth {
		f.skip(path, fmt.Sprintf("more than %d directories deep; name it to search it", MaxDepth))
		return nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		f.skip(path, withoutPath(err).Error())
		return nil
	}
	_, _, err = recognize(path)
	inStore := !isNotStore(err)
	switch {
	case !inStore:
	case errors.Is(err, store.CodeUnsupported):
		f.skip(path, err.Error())
	default:
		if err := f.add(path); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		// Join would clean "link/.." into another directory.
		child := strings.TrimRight(path, separator) + separator + entry.Name()
		if path == "." {
			child = entry.Name()
		}
		if err := f.entry(ctx, child, entry.Type(), inStore, depth); err != nil {
			return err
		}
	}
	return nil
}

const separator = string(filepath.Separator)

func (f *finder) entry(ctx context.Context, path string, kind fs.FileMode, inStore bool, depth int) error {
	if kind.IsDir() {
		if f.excluded(path) {
			return nil
		}
		return f.dir(ctx, path, depth+1)
	}
	_, _, err := recognize(path)
	isLink := kind&fs.ModeSymlink != 0
	switch {
	case isNotStore(err) && (!isLink || isFile(path)):
		f.IdleExcludes = slices.DeleteFunc(f.IdleExcludes, func(glob string) bool { return matches(glob, path) })
		if !inStore {
			f.ordinary++
		}
	case f.excluded(path):
	case isLink:
		f.skip(path, "a symbolic link, which is not followed; name it to include it")
	case errors.Is(err, store.CodeUnsupported), store.CodeOf(err) == store.CodePermission:
		f.skip(path, err.Error())
	default:
		return f.add(path)
	}
	return nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// skipReason words why Candidate refused a path, without the advice that is meant for
// someone who named it.
func skipReason(err error) string {
	if other, ok := errors.AsType[*NotStoreError](err); ok {
		return strings.TrimPrefix(other.Found, "is ")
	}
	return err.Error()
}

// identity is the same for all names of one store. Only one of its fields is set.
type identity struct {
	file disk.FileID
	path string
}

// identityOf identifies a store by its file or directory, which hard links and mounts share.
// Where the system gives that no number, it uses the path without symbolic links.
func identityOf(path string) identity {
	if info, err := os.Stat(path); err == nil {
		if file, known := disk.IDOf(info); known {
			return identity{file: file}
		}
	}
	return identity{path: Resolve(path)}
}

func (f *finder) add(path string) error {
	id := identityOf(path)
	if first, ok := f.seen[id]; ok {
		if first != path {
			f.skip(path, "the same store as "+first)
		}
		return nil
	}
	if len(f.Stores) == MaxStores {
		return store.Errorf(store.CodeInvalid, "more than %d stores found; name fewer directories at a time", MaxStores)
	}
	f.seen[id] = path
	f.Stores = append(f.Stores, path)
	return nil
}

func (f *finder) skip(path, reason string) {
	if len(f.Skipped) == MaxSkips {
		f.unlisted++
		return
	}
	f.Skipped = append(f.Skipped, Skip{Path: path, Reason: reason})
}

func (f *finder) excluded(path string) bool {
	applies := func(glob string) bool { return matches(glob, path) || matches(glob, Resolve(path)) }
	first := slices.IndexFunc(f.search.Exclude, applies)
	if first < 0 {
		return false
	}
	f.IdleExcludes = slices.DeleteFunc(f.IdleExcludes, applies)
	f.skip(path, "excluded by "+f.search.Exclude[first])
	return true
}

func matches(glob, path string) bool {
	// Every glob matches at any depth, and covers what is under its match.
	glob = filepath.Clean(strings.TrimSuffix(strings.TrimPrefix(glob, "**/"), "/**"))
	absolute, err := disk.Abs(path)
	if err != nil {
		absolute = path
	}
	for _, name := range []string{filepath.Clean(path), absolute} {
		for more := true; more; _, name, more = strings.Cut(name, separator) {
			if ok, _ := filepath.Match(glob, name); ok || glob == name {
				return true
			}
		}
	}
	return false
}
