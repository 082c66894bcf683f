package tablehost

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
)

// maxLookups is how many files of one snapshot are looked for at once.
const maxLookups = 8

// repair uploads again the files of the latest snapshot that a sweep did not find in the
// snapshot store.
func (t *term) repair() error {
	if lost := t.lost.Swap(nil); lost != nil {
		for _, name := range *lost {
			delete(t.stored, name)
		}
	}
	if len(t.kept) == 0 {
		return nil
	}
	for _, name := range t.kept[0] {
		if t.stored[name] {
			continue
		}
		err := t.session.withUploadSlot(t.ctx, t.head.Latest().Bytes, func() error { return t.uploadAgain(t.ctx, t.pins.latest(), name) })
		if err != nil {
			return fmt.Errorf("snapshot %d lacks %s in %s, and uploading it again fails: %w", t.head.Latest().ID, t.object(name), t.session.snapshots, err)
		}
	}
	return nil
}

// ensureStored looks in the snapshot store for each object of a snapshot that is about to be
// confirmed, and uploads again those that are lost. The confirmation lets the log be trimmed and
// an older snapshot be deleted, so it must not rely on what the last sweep saw.
func (t *term) ensureStored(ctx context.Context, commit *mergetree.Commit, names []string) error {
	return t.retryUpload(ctx, func() error {
		lost, err := t.findLost(ctx, names)
		if err != nil {
			return err
		}
		for _, name := range lost {
			if err := t.uploadAgain(ctx, commit, name); err != nil {
				return fmt.Errorf("%s is lost, and uploading it again fails: %w", t.object(name), err)
			}
		}
		if len(lost) > 0 {
			// The next attempt looks for all objects again, because a store that lost some may lose more.
			return store.Errorf(store.CodeUnavailable, "it keeps losing files, such as %s", t.object(lost[0]))
		}
		return nil
	})
}

// findLost returns the names that the snapshot store lacks, or knows to be damaged.
func (t *term) findLost(ctx context.Context, names []string) ([]string, error) {
	found := make([]string, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxLookups)
	for i, name := range names {
		group.Go(func() error {
			err := t.session.snapshots.Get(ctx, t.object(name), nil)
			if errors.Is(err, store.CodeNotFound) || errors.Is(err, store.CodeDamaged) {
				return nil
			}
			found[i] = name
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return missingFrom(names, found), nil
}

// uploadAgain uploads one lost file of a snapshot, or the snapshot's own object, from the local
// copy, and records it as stored.
func (t *term) uploadAgain(ctx context.Context, commit *mergetree.Commit, name string) (err error) {
	if !t.session.lease.Held() {
		return errDeposed
	}
	files := commit.Snapshot.Files()
	if i := slices.IndexFunc(files, func(f mergetree.File) bool { return f.Name == name }); i < 0 {
		err = t.uploadSnapshot(ctx, commit.Snapshot, name)
	} else if err = checkLocalCopy(commit, files[i]); err == nil {
		err = t.uploadFile(ctx, commit, files[i])
	}
	if err != nil {
		return err
	}
	t.stored[name] = true
	t.bucket.log.Warn("the snapshot store had lost a file; uploaded it again", "file", t.object(name), "store", t.session.snapshots.String())
	return nil
}

// checkLocalCopy verifies a file's checksum, so that a bad copy cannot replace one that was put
// back into the snapshot store meanwhile.
func checkLocalCopy(commit *mergetree.Commit, f mergetree.File) error {
	local, err := commit.Open(f.Name)
	if err != nil {
		return err
	}
	err = copyChecked(f, io.Discard, func(w io.Writer) error {
		_, err := io.Copy(w, local)
		return err
	})
	_ = local.Close() // The file was only read.
	if err != nil {
		return store.Errorf(store.CodeDamaged, "the local copy is bad too (%w); put it back from a backup", err)
	}
	return nil
}

// missingFrom returns the names that are not in listed.
func missingFrom(names, listed []string) []string {
	there := make(map[string]bool, len(listed))
	for _, name := range listed {
		there[name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return there[name] })
}
