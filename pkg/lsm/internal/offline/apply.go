package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

// removalTime is how long an apply may spend on deleting staged files that it has not used,
// since the owner is waiting.
const removalTime = 200 * time.Millisecond

// Apply swaps in the staged work that is still valid. It deletes none of the store's files: the
// owner deletes the replaced tables when it starts. With verify, it compares a digest of all
// content first.
func (c *Store) Apply(ctx context.Context, verify bool) (applied store.Staging, err error) {
	folder := staged.In(c.path)
	if !folder.Exists() {
		return applied, nil
	}
	s, err := c.openHandle(ctx, toCompact)
	if err != nil {
		return applied, err
	}
	defer s.end()
	folder = staged.In(s.dir.Path)
	if err := folder.Lock(s.access); errors.Is(err, staged.ErrBusy) {
		return store.Staging{Size: s.size, Notes: []string{"staging is still running, so nothing was applied"}}, nil
	} else if err != nil {
		return applied, err
	}
	defer folder.Unlock()

	w, err := readWork(folder, s.dir)
	if applied.Stale = staged.Reason(err); applied.Stale == "" {
		if err := cmp.Or(err, checkStageable(s.dir)); err != nil {
			return store.Staging{}, err
		}
		if err := s.createLock(ctx); err != nil {
			return store.Staging{}, err
		}
		if applied, err = s.applyWork(ctx, folder, w, verify, changer{access: s.access, observe: c.Observe}); err != nil {
			return store.Staging{}, err
		}
	}
	applied.Size = s.size
	// The store is complete whatever becomes of the folder.
	if left, err := folder.Remove(time.Now().Add(removalTime)); err != nil {
		applied.Notes = append(applied.Notes, "the staged files that are left could not be removed: "+err.Error())
	} else if left > 0 {
		applied.Notes = append(applied.Notes, compactor.Bytes(left)+" of staged files are of no more use; the next staging removes them, as discarding does")
	}
	return applied, nil
}

// applyWork makes a version with the replacements, has Pebble open it, and makes it the store's.
func (s *storeHandle) applyWork(ctx context.Context, folder *staged.Folder, w work, verify bool, c changer) (applied store.Staging, err error) {
	next, err := s.nextNumber(w.version)
	if err != nil {
		return applied, err
	}
	applied = staged.Summary(w.valid)
	swap := swap{changer: c, dir: s.dir, files: s.files}
	version := w.version
	version.Tables = maps.Clone(version.Tables)
	for _, r := range w.valid {
		original := version.Tables[r.Table]
		delete(version.Tables, r.Table)
		applied.Replaced = append(applied.Replaced, r.Table)
		if r.File != nil {
			version.Tables[next] = original.Replacement(next, uint64(r.File.Size), r.File.Points, r.File.RangeKeys)
			swap.moves = append(swap.moves, move{from: folder.TablePath(r.Table), table: next})
			next++
		}
	}
	swap.manifest = next
	version.NextFile = next + 1

	if err = folder.RenewAccess(w.valid); err == nil {
		err = swap.prepare(version)
	}
	if err == nil {
		applied.Digest, err = s.checkVersion(ctx, swap.view(), verify)
	}
	if err != nil {
		return store.Staging{}, fmt.Errorf("nothing was applied, and the store is as it was: %w", errors.Join(err, swap.undo()))
	}
	if err := swap.commit(); err != nil {
		return store.Staging{}, fmt.Errorf("the store has either its old or its new tables, with the same content: %w", err)
	}
	s.noteShortfalls(w, &applied)
	return applied, nil
}

// nextNumber returns a file number above every one in use. The MANIFEST's own counter is not
// enough, because a log can name an ingested table that the MANIFEST does not know yet.
func (s *storeHandle) nextNumber(version pebbledir.Version) (uint64, error) {
	next := version.NextFile
	files := s.files
	for _, dir := range s.wal.Dirs() {
		logs, err := pebbledir.List(dir)
		if err != nil {
			return 0, err
		}
		files = append(logs, files...)
	}
	for _, f := range files {
		next = max(next, f.Number+1)
	}
	return next, nil
}

// checkVersion has the owner's version of Pebble open the store as it will be. With verify, it
// also compares that content with the present one, and returns their digest.
func (s *storeHandle) checkVersion(ctx context.Context, v view, verify bool) (digest string, err error) {
	if verify {
		err := s.read(ctx, func(db DB, _ *Disk) error {
			content, err := compactor.Scan(ctx, db, true)
			digest = content.Digest
			return err
		})
		if err != nil {
			return "", err
		}
	}
	// The logs have not changed, and replaying them would only make the owner wait.
	v.hideLogs = !verify
	future := *s
	future.view = v
	if v.hideLogs {
		future.wal = pebbledir.WAL{}
	}
	err = future.read(ctx, func(db DB, _ *Disk) error {
		if !verify {
			return readNewestTable(db)
		}
		content, err := compactor.Scan(ctx, db, true)
		if err == nil && content.Digest != digest {
			err = store.Errorf(store.CodeMismatch, "the content's digest is %s, and would have become %s", digest, content.Digest)
		}
		return err
	})
	if errors.Is(err, store.CodeDamaged) {
		// The staged work is not at fault if the present version does not open either.
		if err := s.read(ctx, func(DB, *Disk) error { return nil }); err != nil {
			return "", err
		}
		return "", store.Errorf(store.CodeMismatch, "Pebble does not open the new version; discard the staged work (%s)", err.Error())
	}
	return digest, err
}

// readNewestTable has Pebble look up the first key of the table with the highest number, which
// is a replacement if there is any. All replacements were written in the same way.
func readNewestTable(db DB) error {
	tables, err := db.Outline()
	if err != nil || len(tables) == 0 {
		return err
	}
	newest := tables[0]
	for _, t := range tables {
		if t.File > newest.File {
			newest = t
		}
	}
	iter, err := db.NewIterator(false)
	if err != nil {
		return err
	}
	iter.SetBounds(newest.Start, compactor.Successor(newest.Start))
	iter.First()
	return errors.Join(iter.Error(), iter.Close())
}

// noteShortfalls says what an apply has not achieved.
func (s *storeHandle) noteShortfalls(w work, applied *store.Staging) {
	linked := map[uint64]bool{}
	for _, f := range s.files {
		if f.Kind == pebbledir.TableFile && f.Linked {
			linked[f.Number] = true
		}
	}
	var kept int64
	for _, r := range w.valid {
		if linked[r.Table] {
			kept += r.Size
		}
	}
	if kept > 0 {
		applied.Frees -= kept
		applied.Notes = append(applied.Notes, compactor.LinkedNote(kept))
	}
	if w.damaged > 0 {
		applied.Notes = append(applied.Notes, fmt.Sprintf("%d staged files were missing or damaged, and were not applied", w.damaged))
	}
	if outdated := w.invalid - w.damaged; outdated > 0 {
		applied.Notes = append(applied.Notes, fmt.Sprintf("%d staged tables were not applied, because they or the tables under them have changed", outdated))
	}
}
