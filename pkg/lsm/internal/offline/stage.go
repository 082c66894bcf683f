package offline

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

// Stager stages a store. Its one value is trim.Stage, which needs Pebble v2 for every format.
type Stager func(context.Context, staged.Order) (store.Staging, error)

// Stage writes replacements for the store's tables, whether or not its owner is running. It first
// makes the refusals that an apply would.
func (c *Store) Stage(ctx context.Context, req store.StageRequest, stage Stager) (store.Staging, error) {
	req, err := normalizeStaging(req)
	if err != nil {
		return store.Staging{}, err
	}
	s, err := c.inAnyFormat().openBesideOwner(ctx)
	if err != nil {
		return store.Staging{}, err
	}
	if err := checkStageable(s.dir); err != nil {
		return store.Staging{}, err
	}
	order := staged.Order{StageRequest: req, Path: s.dir.Path, Size: s.size, Folder: staged.In(s.dir.Path)}
	refusal := s.refusal()
	if !req.DryRun {
		if refusal != nil {
			return store.Staging{}, refusal
		}
		if err := order.Folder.Create(); err != nil {
			return store.Staging{}, err
		}
		if err := order.Folder.Lock(s.access); err != nil {
			return store.Staging{}, err
		}
		defer order.Folder.Unlock()
	}
	report, err := stage(ctx, order)
	if err != nil && !req.DryRun {
		// On a full disk the plan cannot be saved, and the owner needs the space.
		_ = order.Folder.RemoveUnsaved()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return store.Staging{}, ctx.Err()
	case err != nil:
		return store.Staging{}, asDamage(err)
	case refusal != nil:
		report.Notes = append(report.Notes, "a real run would be refused: "+refusal.Error())
	}
	return report, nil
}

// normalizeStaging fills in the defaults of a request, or says what is wrong with it.
func normalizeStaging(req store.StageRequest) (store.StageRequest, error) {
	budget := req.Budget
	isShare := budget.Share >= 0 && budget.Share <= 1 // This is false for NaN too.
	if budget.Bytes < 0 || !isShare || budget.Bytes > 0 && budget.Share > 0 {
		return req, store.Errorf(store.CodeInvalid, "the budget %+v is out of range; give either a size, or a share from 0 to 1", budget)
	}
	job, err := store.Request{Rate: req.Rate, OnProgress: req.OnProgress}.Normalize()
	req.OnProgress = job.OnProgress
	return req, err
}

// openBesideOwner returns a handle that holds no lock. It tries again while the owner's changes
// may be the cause of an error.
func (c *Store) openBesideOwner(ctx context.Context) (s *storeHandle, err error) {
	for range sampleAttempts {
		if s, err = c.openHandle(ctx, toReadInUse); err == nil && s.logRefusal == nil || !inUse(c.path) {
			break
		}
	}
	return s, err
}

// checkStageable refuses the one format that names its MANIFEST in two places.
func checkStageable(dir pebbledir.Dir) error {
	if dir.Format == 2 {
		return store.Errorf(store.CodeUnsupported, "Pebble format 2 cannot be staged; compact the closed store, or have its owner raise the format")
	}
	return nil
}

// Staged describes what an apply would do now. It returns nil if nothing is staged.
func (c *Store) Staged() (*store.Staging, error) {
	folder := staged.In(c.path)
	if !folder.Exists() {
		return nil, nil
	}
	dir, err := pebbledir.Identify(c.path)
	if err != nil {
		return nil, err
	}
	work, err := readWork(folder, dir)
	summary := staged.Summary(work.valid)
	summary.Staged = folder.Size()
	if summary.Stale = staged.Reason(err); summary.Stale != "" {
		err = nil
	}
	if err == nil {
		summary.Size, err = dir.Size(nil)
	}
	return &summary, err
}

// work is the staged work that fits a store's current version.
type work struct {
	version pebbledir.Version
	valid   []staged.Replacement
	// invalid counts the other replacements, and damaged those among them whose files are at fault.
	invalid, damaged int
}

// readWork selects the replacements that can be applied. It fails with a staged.StaleError if
// there is none.
func readWork(folder *staged.Folder, dir pebbledir.Dir) (w work, err error) {
	plan, err := folder.Load()
	if err != nil {
		return w, err
	}
	if w.version, err = folder.Follow(plan, dir); err != nil {
		return w, err
	}
	w.valid = staged.Valid(plan.Replacements, w.version, func(r staged.Replacement) bool {
		intact := folder.Unchanged(r)
		if !intact {
			w.damaged++
		}
		return intact
	})
	w.invalid = len(plan.Replacements) - len(w.valid)
	switch {
	case len(w.valid) > 0:
		return w, nil
	case w.damaged > 0:
		return w, &staged.StaleError{Reason: "its files are missing or damaged"}
	}
	return w, &staged.StaleError{Reason: "the owner has replaced the tables itself"}
}

// Discard removes the staged work, and returns the disk space that it took.
func (c *Store) Discard() (int64, error) {
	folder := staged.In(c.path)
	if !folder.Exists() {
		return 0, nil
	}
	if err := folder.LockToRemove(); err != nil {
		return 0, err
	}
	defer folder.Unlock()
	size := folder.Size()
	_, err := folder.Remove(time.Time{})
	return size, err
}

// RemoveReplaced deletes what an apply has left: the tables that it replaced, and the staged files
// that it did not use. The owner may be running, and be deleting the same tables.
func (c *Store) RemoveReplaced(applied store.Staging) error {
	if len(applied.Replaced) > 0 {
		dir, err := pebbledir.Identify(c.path)
		if err != nil {
			return err
		}
		version, err := dir.ReadVersion()
		if err != nil {
			return err
		}
		live := map[uint64]bool{}
		for _, t := range version.Tables {
			live[t.File] = true
		}
		for _, number := range applied.Replaced {
			// A store that has been restored can be about to use a number again.
			if live[number] || number >= version.NextFile {
				return store.Errorf(store.CodeInvalid, "table %06d is in use again, so the store is not the one that was applied to", number)
			}
		}
		for _, number := range applied.Replaced {
			if err := os.Remove(filepath.Join(c.path, pebbledir.TableName(number))); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return removeUnplanned(staged.In(c.path))
}

// removeUnplanned removes the folder, unless a later run has it locked or has left a plan there.
func removeUnplanned(folder *staged.Folder) error {
	if !folder.Exists() {
		return nil
	}
	if err := folder.LockToRemove(); errors.Is(err, staged.ErrBusy) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.Unlock()
	if _, err := folder.Load(); staged.Reason(err) == "" {
		return err
	}
	_, err := folder.Remove(time.Time{})
	return err
}
