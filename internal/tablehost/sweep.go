package tablehost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/jetstream/kv"
)

// abandonedAfter is far longer than any upload takes.
const abandonedAfter = 6 * time.Hour

var bucketDirectory = regexp.MustCompile(`^[0-9A-Z]{26}-[0-9a-f]{20}-[0-9]+$`)

// epochPrefix starts the name of each file that a term makes.
func epochPrefix(epoch uint64) string { return fmt.Sprintf("e%d-", epoch) }

// madeBy reports whether name is that of a file from the given epoch or an earlier one.
func madeBy(epoch uint64, name string) bool {
	var made uint64
	_, err := fmt.Sscanf(name, "e%d-", &made)
	return err == nil && made <= epoch
}

// deleteUnused removes the files that no kept snapshot has. It spares those of later
// leaders, and those that a commit could upload again: a delete that timed out may land
// at any time after that.
func (t *term) deleteUnused() error {
	kept := map[string]bool{}
	for _, name := range append(slices.Concat(t.kept...), t.attempted...) {
		kept[name] = true
	}
	var unused []string
	if listed := t.listed.Swap(nil); listed != nil {
		unused = *listed
	}
	for name := range t.stored {
		unused = append(unused, name)
	}
	for _, name := range unused {
		if kept[name] || !madeBy(t.epoch, name) {
			continue
		}
		delete(t.stored, name) // if the delete fails, a sweep finds it again
		if !t.session.lease.Held() {
			return errDeposed
		}
		if err := t.session.snapshots.Delete(t.ctx, t.object(name)); err != nil {
			return err
		}
	}
	return nil
}

// sweepPeriodically sweeps at each interval and on request, until ctx ends.
func (s *session) sweepPeriodically(ctx context.Context) {
	timer := time.NewTimer(min(s.cfg.SweepEvery, time.Minute))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			timer.Reset(s.cfg.SweepEvery)
		case <-s.sweepNow:
		}
		began := time.Now()
		s.failures.Note(ctx, "cannot sweep the snapshot store; trying again", s.sweep(ctx))
		// The pause lets the catalog show what this sweep did, and lets buckets that are
		// starting share the next sweep.
		_ = wait.Sleep(ctx, max(2*reconcileInterval, min(time.Since(began), 10*service.PollInterval)))
	}
}

// sweep lists the snapshot store once for all buckets. It leaves alone what belongs to
// no bucket of this table host: another cluster may share the store.
func (s *session) sweep(ctx context.Context) error {
	s.mu.Lock()
	dropped := s.dropped
	s.mu.Unlock()
	terms := s.terms()
	if len(dropped)+len(terms) == 0 {
		return nil
	}
	// Only what was confirmed before the listing must be in it.
	expected := make([]*[]string, len(terms))
	for i, t := range terms {
		expected[i] = t.confirmed.Load()
	}
	objects, err := s.snapshots.List(ctx)
	if err != nil {
		return err
	}
	names := map[string][]string{}
	for _, object := range objects {
		directory, name, _ := strings.Cut(object.Name, "/")
		names[directory] = append(names[directory], name)
	}
	for i, t := range terms {
		listed := names[t.bucket.id.Directory()]
		t.listed.Store(&listed)
		if expected[i] != nil {
			t.lost.Store(new(missingFrom(*expected[i], listed)))
		}
	}
	for _, head := range dropped {
		if err := s.erase(ctx, head, names[head.Bucket.Directory()]); err != nil && !errors.Is(err, kv.ErrConflict) {
			return err
		}
	}
	return s.snapshots.Tidy(ctx, time.Now().Add(-abandonedAfter))
}

// erase deletes the files of a bucket whose table is being dropped.
func (s *session) erase(ctx context.Context, head catalog.Head, names []string) error {
	directory := head.Bucket.Directory()
	for _, name := range names {
		if err := s.snapshots.Delete(ctx, directory+"/"+name); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(filepath.Join(s.cfg.Dir, directory)); err != nil {
		return err
	}
	head.Gone = true
	head.Snapshots = nil
	_, err := s.tableCatalog.PutHead(ctx, head)
	return err
}

// tidyDirectory removes the local files of buckets that moved while this table host was down.
// It runs between two calls of reconcile, so that none of them is starting.
func (s *session) tidyDirectory() error {
	entries, err := os.ReadDir(s.cfg.Dir)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	s.mu.Lock()
	for id := range s.buckets {
		used[id.Directory()] = true
	}
	s.mu.Unlock()
	for _, entry := range entries {
		if bucketDirectory.MatchString(entry.Name()) && !used[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.cfg.Dir, entry.Name())))
		}
	}
	return err
}
