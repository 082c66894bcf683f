package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/closed"
	"github.com/tamp/tamp/internal/hooks"
	"github.com/tamp/tamp/internal/pace"
	"github.com/tamp/tamp/internal/text"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
)

const refreshEvery = 2 * time.Second

// storeGlob is one --store flag, or one store of a configuration file.
type storeGlob struct {
	scope messages.Scope
	glob  string
	// Only a file gives these.
	commands hooks.Commands
	group    string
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

// steered is the store at path with its service, whose markers are kept in data.
func (g storeGlob) steered(path, data string, log *slog.Logger) *hooks.Store {
	service := hooks.Service{Commands: g.commands, StateDir: data, Log: log.With("bucket", g.bucket(path).String())}
	return hooks.Wrap(service, closed.Resolve(path), closed.At(path))
}

// recoverServices starts those that an earlier run left stopped, side by side since
// one may be ready only with another. The next job on a store tries again.
func recoverServices(ctx context.Context, globs []storeGlob, data string, log *slog.Logger) {
	var recovering sync.WaitGroup
	for _, g := range globs {
		if g.commands.Start == "" {
			continue
		}
		recovering.Go(func() {
			for _, path := range g.matches() {
				if err := g.steered(path, data, log).Recover(ctx); err != nil {
					log.Error("a service is still stopped", "path", path, "error", err)
				}
			}
		})
	}
	recovering.Wait()
}

// storeSet keeps an executor's buckets equal to the matches of its globs.
type storeSet struct {
	globs []storeGlob
	data  string
	exec  *executor.Executor
	log   *slog.Logger
	added map[messages.Bucket]bool
	// warned holds the warnings of the last refresh, so that each is logged once.
	warned map[warning]bool
}

type warning struct{ message, path, reason string }

func newStoreSet(globs []storeGlob, data string, exec *executor.Executor, log *slog.Logger) *storeSet {
	return &storeSet{globs: globs, data: data, exec: exec, log: log, added: map[messages.Bucket]bool{}}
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
			} else if err := s.add(g, bucket, path); err != nil {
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
func (s *storeSet) add(g storeGlob, bucket messages.Bucket, path string) error {
	if s.added[bucket] {
		return nil
	}
	if err := closed.Candidate(path); err != nil {
		return err
	}
	var target store.Store = closed.At(path)
	var options []executor.Option
	if g.commands.Stop != "" || g.group != "" {
		steered := g.steered(path, s.data, s.log)
		if target = steered; g.group != "" {
			options = append(options, executor.AsReplica(executor.Replica{Group: g.group, Health: steered.Health, Leads: steered.Leads}))
		}
	}
	if err := s.exec.Add(bucket, target, options...); err != nil {
		return err
	}
	s.added[bucket] = true
	s.log.Info("store added", "bucket", bucket.String())
	return nil
}
