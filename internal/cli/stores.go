package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/closed"
	"github.com/tamp/tamp/internal/pace"
	"github.com/tamp/tamp/internal/text"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/services/executor"
)

const refreshEvery = 2 * time.Second

// storeGlob is one --store flag.
type storeGlob struct {
	scope messages.Scope
	glob  string
}

func parseStoreGlob(flag string) (storeGlob, error) {
	scope, glob, _ := strings.Cut(flag, "=")
	names := strings.SplitN(strings.TrimSpace(scope), ".", 3)
	if glob == "" || len(names) < 2 || names[0] == "" || names[1] == "" || names[len(names)-1] == "" {
		return storeGlob{}, errors.New("write it as DATABASE.TABLE[.PARTITION]=GLOB, such as 'shop.orders=/srv/orders/*'")
	}
	names = append(names, "")
	// The shell does not expand a ~ that is quoted or follows the =.
	if rest, ok := strings.CutPrefix(glob, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return storeGlob{}, err
		}
		glob = filepath.Join(home, rest)
	}
	if _, err := filepath.Match(glob, ""); err != nil {
		return storeGlob{}, errors.New(`the glob is malformed; close its [ or write it as \[`)
	}
	parsed := storeGlob{scope: messages.Scope{Database: names[0], Table: names[1], Partition: names[2]}, glob: filepath.Clean(glob)}
	return parsed, parsed.scope.Validate()
}

func (g storeGlob) matches() []string {
	if _, err := os.Lstat(g.glob); err == nil { // a name with [ or * in it
		return []string{g.glob}
	}
	paths, _ := filepath.Glob(g.glob) // a malformed one matches nothing
	return paths
}

func (g storeGlob) bucket(path string) messages.Bucket {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	return messages.Bucket{Database: g.scope.Database, Table: g.scope.Table, Partition: g.scope.Partition, Name: text.Printable(path)}
}

// storeSet keeps an executor's buckets equal to the matches of its globs.
type storeSet struct {
	globs []storeGlob
	exec  *executor.Executor
	log   *slog.Logger
	added map[messages.Bucket]bool
	// warned holds the warnings of the last refresh, so that each is logged once.
	warned map[warning]bool
}

type warning struct{ message, path, reason string }

func newStoreSet(globs []storeGlob, exec *executor.Executor, log *slog.Logger) *storeSet {
	return &storeSet{globs: globs, exec: exec, log: log, added: map[messages.Bucket]bool{}}
}

func (s *storeSet) keepFresh(ctx context.Context) {
	for pace.Sleep(ctx, refreshEvery) == nil {
		s.refresh(ctx)
	}
}

func (s *storeSet) refresh(ctx context.Context) {
	warnings := map[warning]bool{}
	warn := func(w warning) {
		if !s.warned[w] {
			s.log.Warn(w.message, "path", w.path, "reason", w.reason)
		}
		warnings[w] = true
	}
	wanted := map[messages.Bucket]bool{}
	owners := map[string]messages.Bucket{}
	for _, g := range s.globs {
		paths := g.matches()
		if len(paths) == 0 {
			warn(warning{"no stores yet", g.glob, "the glob matches nothing"})
		}
		for _, path := range paths {
			bucket, resolved := g.bucket(path), closed.Resolve(path)
			if owner, taken := owners[resolved]; taken {
				warn(warning{"left out", path, "the same store as " + owner.String()})
			} else if err := s.add(bucket, path); err != nil {
				warn(warning{"left out", path, err.Error()})
			} else {
				wanted[bucket], owners[resolved] = true, bucket
			}
		}
	}
	s.warned = warnings
	for bucket := range s.added {
		if !wanted[bucket] && s.exec.Remove(ctx, bucket) == nil {
			delete(s.added, bucket)
			s.log.Info("store is gone", "bucket", bucket.String())
		}
	}
}

// add does not look at a store again: one that has since been ruined must stay
// in the plan, and fail there.
func (s *storeSet) add(bucket messages.Bucket, path string) error {
	if s.added[bucket] {
		return nil
	}
	if err := closed.Candidate(path); err != nil {
		return err
	}
	if err := s.exec.Add(bucket, closed.At(path)); err != nil {
		return err
	}
	s.added[bucket] = true
	s.log.Info("store added", "bucket", bucket.String())
	return nil
}
