package mergetree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/store"
)

const (
	lockName     = "LOCK"
	snapshotName = "SNAPSHOT"
	draftName    = "SNAPSHOT.tmp"
)

// home is a tree's locked directory. It is unlocked when its last holder, the tree or
// a version, releases it.
type home struct {
	fs      vfs.FS
	path    string
	tables  *table.Dir
	lock    io.Closer
	holders atomic.Int64
}

func openHome(path string, config Config) (*home, error) {
	h := &home{fs: config.FS, path: path}
	if h.fs == nil {
		h.fs = vfs.Default
	}
	if err := h.makeDir(path); err != nil {
		return nil, err
	}
	if err := h.resolve(); err != nil {
		return nil, err
	}
	names, err := h.fs.List(h.path)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		ours := table.ValidName(name) || name == lockName || name == draftName || name == "lost+found"
		if !ours && !slices.Contains(names, snapshotName) {
			return nil, store.Errorf(store.CodeUnsupported, "it holds %q and no merge tree; give a directory that is new or empty", name)
		}
	}
	if h.lock, err = h.fs.Lock(h.fs.PathJoin(h.path, lockName)); err != nil {
		if _, failedToOpen := errors.AsType[*fs.PathError](err); failedToOpen {
			return nil, err
		}
		return nil, store.Errorf(store.CodeLocked, "it is open already; close that tree and its views first (%w)", err)
	}
	cache := config.Cache
	if cache == nil {
		cache = pebble.NewCache(defaultCacheSize)
		defer cache.Unref()
	}
	h.tables = table.NewDir(h.fs, h.path, config.FilePrefix, cache)
	h.holders.Add(1)
	return h, nil
}

// makeDir makes each missing directory durable, for a commit is only as safe as its path.
func (h *home) makeDir(path string) error {
	parent := h.fs.PathDir(path)
	if _, err := h.fs.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := h.makeDir(parent); err != nil {
		return err
	}
	if err := h.fs.MkdirAll(path, 0o750); err != nil {
		return err
	}
	return h.syncDir(parent)
}

// resolve gives a directory on the disk its one true name. Within a process the lock
// goes by name, and a relative one would move with the working directory.
func (h *home) resolve() (err error) {
	if vfs.Root(h.fs) != vfs.Default {
		return nil
	}
	if !filepath.IsAbs(h.path) {
		current, err := os.Getwd()
		if err != nil {
			return err
		}
		h.path = current + string(filepath.Separator) + h.path // Join would misread .. after a link
	}
	h.path, err = filepath.EvalSymlinks(h.path)
	return err
}

func (h *home) release() {
	if h.holders.Add(-1) == 0 {
		h.tables.Close()
		_ = h.lock.Close() // nothing was written to it
	}
}

func (h *home) syncDir(path string) error {
	dir, err := h.fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// load reads the last commit. A directory that never had one gives nil.
func (h *home) load() (*Snapshot, error) {
	file, err := h.fs.Open(h.fs.PathJoin(h.path, snapshotName))
	if errors.Is(err, fs.ErrNotExist) {
		names, err := h.fs.List(h.path)
		if slices.ContainsFunc(names, table.ValidName) {
			err = store.Errorf(store.CodeDamaged, "it has table files but no %s file; put that back from a copy, or use Restore", snapshotName)
		}
		return nil, err
	}
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	var s Snapshot
	return &s, s.UnmarshalBinary(data)
}

// save makes s the last commit. Its files are synced already, and their names are
// made durable before a snapshot that needs them can be.
func (h *home) save(s Snapshot) error {
	data, err := s.MarshalBinary()
	if err != nil {
		return err
	}
	draft := h.fs.PathJoin(h.path, draftName)
	file, err := h.fs.Create(draft, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = h.syncDir(h.path)
	}
	if err == nil {
		err = h.fs.Rename(draft, h.fs.PathJoin(h.path, snapshotName))
	}
	if err != nil {
		_ = h.fs.Remove(draft) // the next commit overwrites it anyway
		return err
	}
	return h.syncDir(h.path)
}

// check finds the files of s that are missing or have another size.
func (h *home) check(s Snapshot) error {
	for _, f := range s.Files() {
		info, err := h.fs.Stat(h.fs.PathJoin(h.path, f.Name))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return store.Errorf(store.CodeDamaged, "its file %s is missing; put that back from a copy", f.Name)
		case err != nil:
			return err
		case info.Size() != f.Size:
			return store.Errorf(store.CodeDamaged, "its file %s has %d bytes, not %d; put it back from a copy", f.Name, info.Size(), f.Size)
		}
	}
	return nil
}

// sweep removes the draft, and the table files that v does not hold, as a crash leaves them.
func (h *home) sweep(v *version) error {
	names, err := h.fs.List(h.path)
	for _, name := range names {
		if name == draftName || table.ValidName(name) && v.tables[name] == nil {
			if err := h.fs.Remove(h.fs.PathJoin(h.path, name)); err != nil {
				return fmt.Errorf("remove a file that no commit holds: %w", err)
			}
		}
	}
	return err
}

// free is the room on the disk, taken as endless where the file system does not tell.
func (h *home) free() int64 {
	usage, err := h.fs.GetDiskUsage(h.path)
	if err != nil {
		return math.MaxInt64
	}
	return int64(min(usage.AvailBytes, math.MaxInt64))
}
