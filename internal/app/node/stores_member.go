package node

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/internal/external/hooks"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
)

// maxShownPath limits a path in a message, so that the advice after it survives when
// the operation's record clips the message.
const maxShownPath = 160

// groupMember is a configured store of a replica group. It stays in the group while its
// path holds no store, so that the other members wait for it.
type groupMember struct {
	glob       StoreGlob
	path, data string
	log        *slog.Logger

	mu       sync.Mutex
	resolved string
	store    *hooks.Store
}

// replica tells the executor the member's group, and how to check its health and leadership.
func (m *groupMember) replica() executor.Replica {
	replica := executor.Replica{Group: m.glob.Group, Health: func(ctx context.Context) error { return m.current().Health(ctx) }}
	if m.glob.Commands.Leads != "" {
		replica.Leads = func() bool { return m.current().Leads() }
	}
	return replica
}

// current returns the store that the path leads to now. Its markers are named after that
// place, which cannot be known while the store is missing.
func (m *groupMember) current() *hooks.Store {
	resolved := external.Resolve(m.path)
	m.mu.Lock()
	defer m.mu.Unlock()
	if resolved != m.resolved {
		m.resolved = resolved
		m.store = m.glob.withHooks(m.path, m.data, m.log)
		m.store.YieldAfterStaging = true
	}
	return m.store
}

// Missing returns an error with advice if the path holds no store. The executor calls it
// before the member's own job, and before that of any other member.
func (m *groupMember) Missing() error {
	err := external.Candidate(m.path)
	if err == nil {
		return nil
	}
	// The advice in a NotStoreError is for a path that was typed on the command line.
	cause := err.Error()
	if other, ok := errors.AsType[*external.NotStoreError](err); ok {
		cause = other.Found
	}
	return store.Errorf(store.CodeOf(err), "%s: %s; bring the store back or, if it is gone for good, "+
		"take it out of the executor's configuration and restart that, or stop the executor and `tamp forget` it",
		text.Clip(m.path, maxShownPath), cause)
}

// Compact implements store.Store.
func (m *groupMember) Compact(ctx context.Context, req store.Request) (store.Result, error) {
	return m.current().Compact(ctx, req)
}

// Estimate implements store.Store.
func (m *groupMember) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	if err := m.Missing(); err != nil {
		return store.Estimate{}, err
	}
	return m.current().Estimate(ctx, req)
}

// Inspect implements store.Inspector.
func (m *groupMember) Inspect(ctx context.Context, exact bool) (store.Info, error) {
	return m.current().Inspect(ctx, exact)
}

// covers reports whether the glob would match path if that existed.
func (g StoreGlob) covers(path string) bool {
	matched, _ := filepath.Match(g.glob, path) // a malformed one matches nothing
	return matched || path == g.glob
}

var globUnquoter = strings.NewReplacer(`\\`, `\`, `\*`, `*`, `\?`, `?`, `\[`, `[`)

// onlyPath gives the one path that a glob without wildcards names.
func (g StoreGlob) onlyPath() (path string, ok bool) {
	path = globUnquoter.Replace(g.glob)
	return path, globQuoter.Replace(path) == g.glob
}
