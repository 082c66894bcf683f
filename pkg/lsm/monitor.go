package lsm

import (
	"context"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/offline"
	"github.com/tamp/tamp/pkg/lsm/internal/sampler"
	"github.com/tamp/tamp/pkg/store"
)

// Monitor measures a Pebble store that another process may have open. It takes no lock and
// writes nothing. Its figures are estimates from a sample of some thousand blocks, so a call
// takes seconds however large the store is. It reports damage only while no process has the
// store open.
type Monitor struct{ offline *offline.Monitor }

// Monitor returns a Monitor of the same store. It serves every format, also those whose
// compaction needs package lsmv1.
func (s *ClosedStore) Monitor() *Monitor {
	return &Monitor{s.offline.Monitor(offline.Sampler{Take: sampler.Take, Shape: ownersShape})}
}

// InUse reports whether a process has the store open.
func (m *Monitor) InUse() bool { return m.offline.InUse() }

// Estimate predicts what Compact would do once no process has the store open.
func (m *Monitor) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	return m.offline.Estimate(ctx, req)
}

// Inspect describes the store. One that Compact does not understand is described from its
// directory alone, and the notes say why.
func (m *Monitor) Inspect(ctx context.Context) (store.Info, error) { return m.offline.Inspect(ctx) }

// Top returns the n key prefixes that take the most space, the largest first. A prefix is a
// key's first byte and the letters and punctuation after it, as far as they seem to name a
// kind of key. No key is counted twice. n is at most store.MaxTop.
func (m *Monitor) Top(ctx context.Context, n int) ([]store.Part, error) { return m.offline.Top(ctx, n) }

// ownersShape returns what a store's options say about new tables.
func ownersShape(config offline.Config) (compactor.Shape, error) {
	o, err := ownersOptions(config)
	if err != nil {
		return compactor.Shape{}, err
	}
	o.FormatMajorVersion = max(o.FormatMajorVersion, pebble.FormatMinSupported)
	o.EnsureDefaults()
	return shapeOf(o, o.FormatMajorVersion.MaxTableFormat()), nil
}
