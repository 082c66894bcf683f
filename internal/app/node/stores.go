package node

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/internal/external/etcd"
	"github.com/tamp/tamp/internal/external/hooks"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
)

const refreshInterval = 2 * time.Second

// StoreGlob is one --store flag, or one store of a configuration file.
type StoreGlob struct {
	scope messages.Scope
	glob  string
	// Commands and Group can be set only in a configuration file.
	Commands hooks.Commands
	Group    string
	// etcd is set, in place of glob, for a running etcd cluster.
	etcd *etcd.Cluster
}

// ParseStoreGlob reads DATABASE.TABLE[.PARTITION]=GLOB.
func ParseStoreGlob(flag string) (StoreGlob, error) {
	table, glob, _ := strings.Cut(flag, "=")
	scope, ok := parseTable(table)
	if glob == "" || !ok {
		return StoreGlob{}, errors.New("write it as DATABASE.TABLE[.PARTITION]=GLOB, such as 'shop.orders=/srv/orders/*'")
	}
	// The shell does not expand a ~ that is quoted or follows the =.
	if rest, ok := strings.CutPrefix(glob, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return StoreGlob{}, err
		}
		glob = filepath.Join(home, rest)
	}
	if _, err := filepath.Match(glob, ""); err != nil {
		return StoreGlob{}, errors.New(`the glob is malformed; close its [ or write it as \[`)
	}
	return StoreGlob{scope: scope, glob: filepath.Clean(glob)}, scope.Validate()
}

// parseTable reads DATABASE.TABLE[.PARTITION], and reports whether it has that form.
func parseTable(table string) (messages.Scope, bool) {
	names := strings.SplitN(strings.TrimSpace(table), ".", 3)
	if len(names) < 2 || slices.Contains(names, "") {
		return messages.Scope{}, false
	}
	names = append(names, "")
	return messages.Scope{Database: names[0], Table: names[1], Partition: names[2]}, true
}

// matches returns the existing paths that the glob names.
func (g StoreGlob) matches() []string {
	if _, err := os.Lstat(g.glob); err == nil { // a name with [ or * in it
		return []string{g.glob}
	}
	paths, _ := filepath.Glob(g.glob) // a malformed one matches nothing
	return paths
}

// bucket returns the bucket of the store at path, which is named after the absolute path.
func (g StoreGlob) bucket(path string) messages.Bucket {
	if absolute, err := disk.Abs(path); err == nil {
		path = absolute
	}
	return messages.Bucket{Database: g.scope.Database, Table: g.scope.Table, Partition: g.scope.Partition, Name: text.Printable(path)}
}

// withHooks returns the store at path together with the commands of its service. The markers
// that record a stop are kept in data.
func (g StoreGlob) withHooks(path, data string, log *slog.Logger) *hooks.Store {
	service := hooks.Service{Commands: g.Commands, StateDir: data, Log: log.With("bucket", g.bucket(path).String())}
	target := external.At(path)
	target.Hooks = g.Commands
	return hooks.Wrap(service, external.Resolve(path), target)
}

// RecoverServices starts the services that an earlier run left stopped. It starts them
// concurrently, because one may be ready only with another. After a failure, the next job on
// that store tries again.
func RecoverServices(ctx context.Context, globs []StoreGlob, data string, log *slog.Logger) {
	var recovering sync.WaitGroup
	for _, g := range globs {
		if g.Commands.Start == "" {
			continue
		}
		recovering.Go(func() {
			for _, path := range g.matches() {
				if err := g.withHooks(path, data, log).Recover(ctx); err != nil {
					log.Error("a service is still stopped", "path", path, "error", err)
				}
			}
		})
	}
	recovering.Wait()
}

// storeSet keeps an executor's buckets equal to the matches of its globs, and the
// members of replica groups that have gone missing.
type storeSet struct {
	globs []StoreGlob
	data  string
	exec  *executor.Executor
	log   *slog.Logger

	mu    sync.Mutex
	added map[messages.Bucket]bool
	// members are the paths that have been in a replica group, also before a restart.
	members map[string]bool
	// warned holds the warnings of the last refresh, so that each is logged once.
	warned map[warning]bool
}

// warning identifies a logged warning about a path.
type warning struct{ message, path, reason string }

// newStoreSet returns an empty set for exec. It must be called before exec runs.
func newStoreSet(globs []StoreGlob, data string, exec *executor.Executor, log *slog.Logger) *storeSet {
	// Groups come first, so that a wider glob cannot take a member out of its group.
	grouped := slices.DeleteFunc(slices.Clone(globs), func(g StoreGlob) bool { return g.Group == "" })
	others := slices.DeleteFunc(slices.Clone(globs), func(g StoreGlob) bool { return g.Group != "" })
	s := &storeSet{
		globs: slices.Concat(grouped, others), data: data, exec: exec, log: log,
		added: map[messages.Bucket]bool{}, members: map[string]bool{},
	}
	if len(grouped) > 0 {
		exec.RecallMembers(s.recall)
	}
	return s
}

// recall adds the group members from before a restart. Those that the configuration no longer
// covers are never looked at again.
func (s *storeSet) recall(members []messages.Bucket) {
	s.mu.Lock()
	for _, bucket := range members {
		if !s.added[bucket] {
			s.members[bucket.Name] = true
		}
	}
	s.mu.Unlock()
	s.refresh(context.Background()) // no job runs yet, so no removal has to wait
}

// refreshUntilDone refreshes the set at each refreshInterval until ctx ends.
func (s *storeSet) refreshUntilDone(ctx context.Context) {
	for wait.Sleep(ctx, refreshInterval) == nil {
		s.refresh(ctx)
	}
}

// paths gives the matches of a glob and, for a group, the members that it ought to match.
func (s *storeSet) paths(g StoreGlob) []string {
	paths := g.matches()
	if g.Group == "" {
		return paths
	}
	if path, ok := g.onlyPath(); ok {
		s.members[path] = true
		return []string{path}
	}
	for path := range s.members {
		if g.covers(path) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// refresh adds the stores that the globs now match to the executor, and removes those that are
// gone.
func (s *storeSet) refresh(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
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
		if g.etcd != nil {
			bucket, err := s.addEtcd(g, owners)
			if err != nil {
				warn(warning{"left out", g.etcd.Name(), err.Error()})
			} else {
				wanted[bucket] = true
			}
			continue
		}
		paths := s.paths(g)
		if len(paths) == 0 {
			warn(warning{"no stores yet", g.glob, "the glob matches nothing"})
		}
		found := false
		for _, path := range paths {
			bucket := g.bucket(path)
			resolved := external.Resolve(path)
			if owner, taken := owners[resolved]; taken {
				warn(warning{"left out", path, "the same store as " + owner.String()})
				found = true
				continue
			}
			if err := s.admit(g, bucket, path); err != nil {
				warn(warning{"left out", path, err.Error()})
				continue
			}
			wanted[bucket] = true
			owners[resolved] = bucket
			found = true
			if g.Group == "" {
				continue
			}
			s.members[path] = true
			if _, err := os.Stat(path); err != nil {
				warn(warning{"a member is missing, so its replica group waits", path, err.Error()})
			}
		}
		if g.Group != "" && !found {
			// The glob stands in for its members until it finds one. No glob covers this name.
			bucket := g.bucket(g.glob)
			bucket.Name = "no store at " + bucket.Name
			if err := s.add(g, bucket, g.glob); err != nil {
				warn(warning{"left out", g.glob, err.Error()})
			}
			wanted[bucket] = true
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

// admit adds path if it holds a store. It does not check a store that was added before, or a
// known member of a group, because one that has since been damaged must stay in the plan and
// fail there.
func (s *storeSet) admit(g StoreGlob, bucket messages.Bucket, path string) error {
	if known := s.added[bucket] || g.Group != "" && s.members[path]; !known {
		if err := external.Candidate(path); err != nil {
			return err
		}
	}
	return s.add(g, bucket, path)
}

// add gives the executor the store at path, unless it has it already.
func (s *storeSet) add(g StoreGlob, bucket messages.Bucket, path string) error {
	if s.added[bucket] {
		return nil
	}
	var target store.Store
	var options []executor.Option
	if g.Group == "" {
		target = g.withHooks(path, s.data, s.log)
	} else {
		m := &groupMember{glob: g, path: path, data: s.data, log: s.log}
		target = m
		options = append(options, executor.AsReplica(m.replica()))
	}
	if err := s.exec.Add(bucket, target, options...); err != nil {
		return err
	}
	s.added[bucket] = true
	s.log.Info("store added", "bucket", bucket.String())
	return nil
}

var globQuoter = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// QuoteGlob returns a glob that matches only the given path.
func QuoteGlob(path string) string { return globQuoter.Replace(path) }
