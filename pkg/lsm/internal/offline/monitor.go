package offline

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/internal/top"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/store"
)

// sampleAttempts is how often a store is sampled while its owner keeps replacing the files.
const sampleAttempts = 3

// errKeptChanging wraps no cause, because the code of that may say that the store is damaged.
var errKeptChanging = store.Errorf(store.CodeBusy, "its files kept changing, or could not be read, while its owner has it open; "+
	"try again, or stop the owner to have them checked")

// incompleteNote goes with the figures of a sample that lacks some of the store's files.
const incompleteNote = "its owner changed some files before they could be read, so there may be more garbage"

// Sampler is what a Monitor needs of a version of Pebble. Its one value is in pkg/lsm/monitor.go.
type Sampler struct {
	// Take samples a store, and returns how many of its files were gone or incomplete.
	Take func(ctx context.Context, dir pebbledir.Dir, files []pebbledir.File, logs []string) (sample compactor.Sample, missing int, err error)
	// Shape returns what a store's options say about new tables.
	Shape func(Config) (compactor.Shape, error)
}

// Monitor measures a store by a sample, whether or not its owner is running. It never opens
// the store as a database, so it serves every format.
type Monitor struct {
	store   *Store
	sampler Sampler
}

// Monitor returns a Monitor of the same store, with the same output.
func (c *Store) Monitor(sampler Sampler) *Monitor {
	return &Monitor{store: c.inAnyFormat(), sampler: sampler}
}

// InUse reports whether a process has the store open.
func (m *Monitor) InUse() bool { return inUse(m.store.path) }

// measurement is one sample of a store.
type measurement struct {
	*storeHandle
	sample compactor.Sample
	found  inventory
	inUse  bool
	// missing counts the files that were gone or incomplete.
	missing int
}

// measure samples the store. While that is in use, files that seem missing or damaged have
// only been replaced, so it tries again and keeps the most complete sample.
func (m *Monitor) measure(ctx context.Context) (best *measurement, err error) {
	if _, err := os.Stat(m.store.path); err != nil {
		return nil, err
	}
	for range sampleAttempts {
		opening := openingOf(m.store.path)
		running := m.InUse()
		var next *measurement
		next, err = m.takeSample(ctx, running)
		running = running || m.InUse() || openingOf(m.store.path) != opening
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil && !mayBeTorn(err):
			return nil, err
		case !running && err != nil:
			return nil, asDamage(err)
		case !running && next.missing > 0:
			return nil, asDamage(errors.New("a table is missing, or a log is corrupt"))
		case err == nil && (best == nil || next.missing < best.missing):
			best = next
			best.inUse = running
		}
		if best != nil && best.missing == 0 {
			break
		}
	}
	if best == nil {
		return nil, errKeptChanging
	}
	return best, nil
}

// mayBeTorn reports whether a running owner's changes to the files could have caused err.
func mayBeTorn(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	code := store.CodeOf(err)
	return code == store.CodeDamaged || code == store.CodeInternal && errno == 0 || errors.Is(err, fs.ErrNotExist)
}

// takeSample samples the store once.
func (m *Monitor) takeSample(ctx context.Context, running bool) (*measurement, error) {
	s, err := m.store.openHandle(ctx, toReadInUse)
	if err != nil {
		return nil, err
	}
	if !running {
		if err := s.dir.CheckHistory(ctx, s.wal); err != nil {
			return nil, err
		}
	}
	logs, err := s.dir.UnflushedLogs(s.wal)
	if err != nil {
		return nil, err
	}
	taken := &measurement{storeHandle: s}
	if taken.sample, taken.missing, err = m.sampler.Take(ctx, s.dir, s.files, logs); err != nil {
		return nil, err
	}
	if err := checkTables(taken.sample.Tables, nil); err != nil {
		return nil, err
	}
	if running {
		// The tables that the MANIFEST does not name are no garbage: the owner is writing or deleting them.
		s.files = slices.DeleteFunc(s.files, func(f pebbledir.File) bool { return f.Kind == pebbledir.TableFile })
	} else {
		taken.missing += countMissing(taken.sample.Tables, s.files)
	}
	taken.found = s.inventoryOf(taken.sample.Tables, taken.sample.Logs)
	return taken, nil
}

// countMissing counts the tables that have no file.
func countMissing(tables []compactor.Table, files []pebbledir.File) int {
	present := map[uint64]bool{}
	for _, f := range files {
		if f.Kind == pebbledir.TableFile {
			present[f.Number] = true
		}
	}
	return len(compactor.Select(tables, func(t compactor.Table) bool { return !present[t.File] }))
}

// decide plans a request from the sample.
func (m *Monitor) decide(ctx context.Context, taken *measurement, req store.Request) (decision, error) {
	goal := compactor.Goal{Mode: req.Mode}
	if req.Mode == store.Migrate {
		if err := taken.applyTargetLayout(req); err != nil {
			return decision{}, err
		}
		shape, err := m.sampler.Shape(taken.ownersConfig(taken.sample.Tables))
		if err != nil {
			return decision{}, err
		}
		if goal.Target, err = targetOf(shape, req.Layout); err != nil {
			return decision{}, err
		}
	}
	plan, err := taken.sample.Plan(ctx, bytes.Compare, goal)
	return taken.decisionFor(plan, bytes.Compare, req, taken.found), err
}

// Estimate predicts what a compaction would do once nobody has the store open.
func (m *Monitor) Estimate(ctx context.Context, req store.Request) (store.Estimate, error) {
	req, err := req.Normalize()
	if err != nil {
		return store.Estimate{}, err
	}
	taken, err := m.measure(ctx)
	if err != nil {
		return store.Estimate{}, err
	}
	plan, err := m.decide(ctx, taken, req)
	if err != nil {
		return store.Estimate{}, err
	}
	estimate, err := m.store.estimateOf(taken.storeHandle, plan, taken.found)
	if taken.inUse {
		estimate.InUse = true
		estimate.LogGarbage = taken.found.obsolete + taken.sample.LogGarbage()
	}
	if taken.missing > 0 {
		estimate.Note = strings.TrimSuffix(incompleteNote+"; "+estimate.Note, "; ")
	}
	return estimate, err
}

// Inspect describes the store. One that tamp does not understand is described from its
// directory alone, with the reason in the notes.
func (m *Monitor) Inspect(ctx context.Context) (store.Info, error) {
	taken, err := m.measure(ctx)
	if err != nil && !errors.Is(err, store.CodeUnsupported) {
		return store.Info{}, err
	}
	info, errDirectory := m.describe()
	switch {
	case errDirectory != nil:
		return store.Info{}, errDirectory
	case err != nil:
		info.InUse = m.InUse()
		return unmeasured(info, err), nil
	}
	plan, err := m.decide(ctx, taken, store.Request{Mode: store.Reclaim})
	if err != nil {
		return store.Info{}, err
	}
	info.InUse = taken.inUse
	info.Size = taken.size
	info.Reclaimable = min(max(plan.Garbage-plan.Linked, 0)+taken.found.obsolete, info.Size)
	if plan.Linked > 0 {
		info.Notes = append(info.Notes, "after a rewrite, "+compactor.LinkedNote(plan.Linked))
	}
	if taken.missing > 0 {
		info.Notes = append(info.Notes, incompleteNote)
	}
	if inLogs := taken.found.obsolete + taken.sample.LogGarbage(); taken.inUse && inLogs > info.Size/10 {
		info.Notes = append(info.Notes, compactor.Bytes(inLogs)+" of the garbage is in logs, which only a compaction of the closed store frees")
	}
	if note := preallocationNote("would free", preallocated(taken.files)); note != "" && taken.wal.Primary == "" {
		info.Notes = append(info.Notes, note)
	}
	taken.describeLevels(taken.sample.Tables, &info)
	return info, nil
}

// describe is describeDirectory for a store whose owner may be replacing its files.
func (m *Monitor) describe() (store.Info, error) {
	for range sampleAttempts {
		opening := openingOf(m.store.path)
		running := m.InUse()
		info, err := describeDirectory(m.store.path)
		running = running || m.InUse() || openingOf(m.store.path) != opening
		if err == nil || !running || !mayBeTorn(err) {
			return info, err
		}
	}
	return store.Info{}, errKeptChanging
}

// Top returns the n key prefixes that take the most space, the largest first.
func (m *Monitor) Top(ctx context.Context, n int) ([]store.Part, error) {
	if err := top.Check(n); err != nil {
		return nil, err
	}
	taken, err := m.measure(ctx)
	if err != nil {
		return nil, err
	}
	return taken.sample.LargestPrefixes(n), nil
}
