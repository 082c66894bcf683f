package offline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/ratelimit"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/internal/output"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
	"github.com/tamp/tamp/pkg/lsm/internal/staged"
	"github.com/tamp/tamp/pkg/store"
)

// To write a store elsewhere, tamp makes a draft store of symbolic links to the source's
// files, and compacts that. Pebble never changes a file that it finds, so it only reads
// through the links and removes them. The links that are left are then replaced by copies.
// The other disk so needs room for the live data, and not for the garbage.

// WithOutput returns the same store, to be compacted into a new directory at path.
func (c *Store) WithOutput(path string) *Store {
	return &Store{driver: c.driver, path: c.path, output: path}
}

// compactToOutput is Compact for a store that has an output.
func (c *Store) compactToOutput(ctx context.Context, req store.Request) (_ store.Result, err error) {
	source, err := c.openHandle(ctx, toCopy)
	if err != nil {
		return store.Result{}, err
	}
	defer source.end()
	if err := source.refusal(); err != nil {
		return store.Result{}, err
	}
	if err := source.applyTargetLayout(req); err != nil {
		return store.Result{}, err
	}
	draft, err := source.output.Begin()
	if err != nil {
		return store.Result{}, err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	s, notes, err := source.linkInto(draft)
	if err != nil {
		return store.Result{}, err
	}
	defer s.end()

	req.MinGarbage = 0
	job := newCompaction(s, req)
	defer job.meter.Stop()
	if err := s.read(ctx, func(db DB, d *Disk) error { return job.prepare(ctx, db, d) }); err != nil {
		return store.Result{}, err
	}
	if err := job.write(ctx); err != nil {
		return store.Result{}, err
	}
	if err := job.copyLinkedFiles(ctx); err != nil {
		return store.Result{}, fmt.Errorf("write the output: %w", err)
	}
	if err := job.verify(ctx); err != nil {
		return store.Result{}, err
	}
	if err := source.finishDraft(ctx, draft); err != nil {
		return store.Result{}, err
	}
	job.result.Output = source.output.Path
	job.result.Notes = slices.Concat([]string{source.output.Note()}, source.notCopied(), notes, job.result.Notes)
	return job.result, nil
}

// linkInto fills the draft with links to the store's files and logs, and returns a handle on it.
func (s *storeHandle) linkInto(draft *output.Draft) (_ *storeHandle, notes []string, err error) {
	linked := *s
	linked.lock = nil
	linked.dir.Path = draft.Path
	linked.wal = pebbledir.WAL{}
	if linked.access, notes, err = draft.Access(s.access); err != nil {
		return nil, nil, err
	}
	// The source may be read-only, and a store whose LOCK file is read-only cannot be opened.
	linked.access.Mode |= 0o600
	if err := os.Mkdir(draft.Path, 0o700); err != nil {
		return nil, nil, err
	}
	logs, err := s.dir.UnflushedLogs(s.wal)
	if err != nil {
		return nil, nil, err
	}
	for _, f := range s.files {
		if f.Own() && !slices.Contains([]pebbledir.Kind{pebbledir.WALFile, pebbledir.LockFile, pebbledir.FailoverMarker}, f.Kind) {
			logs = append(logs, filepath.Join(s.dir.Path, f.Name))
		}
	}
	for _, path := range logs {
		absolute, err := disk.RealPath(path)
		if err == nil {
			err = os.Symlink(absolute, filepath.Join(draft.Path, filepath.Base(path)))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the output's file system must allow symbolic links while the store is built: %w", err)
		}
	}
	linked.files, err = pebbledir.List(draft.Path)
	forgetLinks(linked.files)
	return &linked, notes, err
}

// forgetLinks is for the files of a store that is written elsewhere. No link keeps any of
// their garbage in the output.
func forgetLinks(files []pebbledir.File) {
	for i := range files {
		files[i].Linked = false
	}
}

// copyLinkedFiles replaces each link that is left in the draft by a synced copy.
func (c *compaction) copyLinkedFiles(ctx context.Context) error {
	files, err := pebbledir.List(c.dir.Path)
	if err != nil {
		return err
	}
	// The logs have been flushed. An empty one, in a store whose options put them elsewhere,
	// would make the output look like a checkpoint.
	for _, f := range files {
		if f.Kind == pebbledir.WALFile {
			err = errors.Join(err, os.Remove(filepath.Join(c.dir.Path, f.Name)))
		}
	}
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(f pebbledir.File) bool { return !f.Linked || f.Kind == pebbledir.WALFile })
	var total, done int64
	for _, f := range files {
		total += f.Size
	}
	c.meter.Begin(store.PhaseSnapshot, total)
	pacer := ratelimit.New(c.req.Rate)
	for _, f := range files {
		err := copyOverLink(filepath.Join(c.dir.Path, f.Name), c.access, func(n int) error {
			done += int64(n)
			c.meter.Reach(done)
			return pacer.Wait(ctx, n)
		})
		if err != nil {
			return err
		}
	}
	c.result.Written += total
	c.result.After, err = c.dir.Size(nil)
	return err
}

// copyOverLink puts a copy of a link's target in the link's place. It calls onWrite after each
// write, and stops if that fails.
func copyOverLink(path string, access disk.Access, onWrite func(n int) error) (err error) {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close() //nolint:errcheck // only read
	to, err := createOwned(path, access)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	for {
		n, err := io.CopyN(to, from, writeSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := onWrite(int(n)); err != nil {
			return err
		}
		if n < writeSize {
			return to.Sync()
		}
	}
}

// finishDraft gives the draft's directory the access rules of the store's, and then its name.
func (s *storeHandle) finishDraft(ctx context.Context, draft *output.Draft) error {
	from, err := os.Open(s.dir.Path)
	if err != nil {
		return err
	}
	defer from.Close() //nolint:errcheck // only read
	access, err := disk.AccessOf(from)
	if err != nil {
		return err
	}
	to, err := os.Open(draft.Path)
	if err != nil {
		return err
	}
	defer to.Close() //nolint:errcheck // it is synced
	info, err := to.Stat()
	if err == nil && disk.CanGive(access.Owner, info) {
		access.Mode |= 0o700 // without which the directory could not be renamed
		err = access.Give(to)
	}
	if err := errors.Join(err, disk.SyncDir(draft.Path), ctx.Err()); err != nil {
		return err
	}
	return draft.Commit()
}

// notCopied returns the notes on what the output lacks of the store's directory.
func (s *storeHandle) notCopied() (notes []string) {
	const mostNamed = 8
	var names []string
	for _, f := range s.files {
		if !f.Own() && f.Name != staged.FolderName {
			names = append(names, f.Name)
		}
	}
	if len(names) > mostNamed {
		names = append(names[:mostNamed], fmt.Sprintf("%d more", len(names)-mostNamed))
	}
	if len(names) > 0 {
		size, _ := s.dir.OtherSize(s.wal.Dirs()) // the names matter more than the figure
		size = max(size-staged.In(s.dir.Path).Size(), 0)
		notes = append(notes, fmt.Sprintf("not copied, because they are not Pebble's (%s): %s; the owner may need them beside the output",
			compactor.Bytes(size), strings.Join(names, ", ")))
	}
	if len(s.wal.Dirs()) > 0 {
		notes = append(notes, "the output holds the writes of the separate WAL directory, and its options still name that directory; "+
			"never run the source and the output with the same one")
	}
	return notes
}
