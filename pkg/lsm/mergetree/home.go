package mergetree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/table"
	"github.com/tamp/tamp/pkg/store"
)

const (
	lockName         = "LOCK"
	snapshotName     = "SNAPSHOT"
	tempSnapshotName = "SNAPSHOT.tmp"
)

// directory is a tree's locked directory. The tree and each version hold a reference to
// it, and it is unlocked when the last reference is released.
type directory struct {
	fs     vfs.FS
	path   string
	tables *table.Dir
	lock   io.Closer
	refs   atomic.Int64
}

// openDirectory creates the directory if it is missing, and locks it. It refuses one that
// has other files and no snapshot, because that is not a merge tree.
func openDirectory(path string, config Config) (*directory, error) {
	d := &directory{fs: config.FS, path: path}
	if d.fs == nil {
		d.fs = vfs.Default
	}
	if err := d.makeDir(path); err != nil {
		return nil, err
	}
	if err := d.resolve(); err != nil {
		return nil, err
	}
	names, err := d.fs.List(d.path)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		ours := table.ValidName(name) || name == lockName || name == tempSnapshotName || name == "lost+found"
		if !ours && !slices.Contains(names, snapshotName) {
			return nil, store.Errorf(store.CodeUnsupported, "it holds %q and no merge tree; give a directory that is new or empty", name)
		}
	}
	if d.lock, err = d.fs.Lock(d.fs.PathJoin(d.path, lockName)); err != nil {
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
	d.tables = table.NewDir(d.fs, d.path, config.FilePrefix, cache)
	d.refs.Add(1)
	return d, nil
}

// makeDir creates path and its missing parents, and syncs the parent of each. Otherwise a
// crash could lose the directory together with the commits in it.
func (d *directory) makeDir(path string) error {
	parent := d.fs.PathDir(path)
	if _, err := d.fs.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := d.makeDir(parent); err != nil {
		return err
	}
	if err := d.fs.MkdirAll(path, 0o750); err != nil {
		return err
	}
	return d.syncDir(parent)
}

// resolve makes the path absolute and follows its symbolic links, if it is on the real
// disk. Within a process the lock is tracked by name, so each directory must have one
// name. A relative path would also change its meaning with the working directory.
func (d *directory) resolve() (err error) {
	if vfs.Root(d.fs) != vfs.Default {
		return nil
	}
	d.path, err = disk.RealPath(d.path)
	return err
}

// release drops one reference, and unlocks the directory if it was the last.
func (d *directory) release() {
	if d.refs.Add(-1) == 0 {
		d.tables.Close()
		_ = d.lock.Close() // nothing was written to it
	}
}

// syncDir makes the names in a directory durable. It goes through the tree's file system,
// which need not be the operating system's.
func (d *directory) syncDir(path string) error {
	dir, err := d.fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// load reads the snapshot of the last commit. It returns nil if there has been no commit.
func (d *directory) load() (*Snapshot, error) {
	file, err := d.fs.Open(d.fs.PathJoin(d.path, snapshotName))
	if errors.Is(err, fs.ErrNotExist) {
		names, err := d.fs.List(d.path)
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

// save makes s the last commit, by writing a temporary file and renaming it. The table
// files of s are synced already. The directory is synced before the rename, so that their
// names are durable before the snapshot that needs them.
func (d *directory) save(s Snapshot) error {
	data, err := s.MarshalBinary()
	if err != nil {
		return err
	}
	tempPath := d.fs.PathJoin(d.path, tempSnapshotName)
	file, err := d.fs.Create(tempPath, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = d.syncDir(d.path)
	}
	if err == nil {
		err = d.fs.Rename(tempPath, d.fs.PathJoin(d.path, snapshotName))
	}
	if err != nil {
		_ = d.fs.Remove(tempPath) // the next commit overwrites it anyway
		return err
	}
	return d.syncDir(d.path)
}

// check returns an error if a file of s is missing or has the wrong size.
func (d *directory) check(s Snapshot) error {
	for _, f := range s.Files() {
		info, err := d.fs.Stat(d.fs.PathJoin(d.path, f.Name))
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

// removeUnused removes what a crash can leave behind: the temporary snapshot, and table
// files that are not part of v.
func (d *directory) removeUnused(v *version) error {
	names, err := d.fs.List(d.path)
	for _, name := range names {
		if name == tempSnapshotName || table.ValidName(name) && v.tables[name] == nil {
			if err := d.fs.Remove(d.fs.PathJoin(d.path, name)); err != nil {
				return fmt.Errorf("remove a file that no commit holds: %w", err)
			}
		}
	}
	return err
}

// free returns the free space on the disk, or the largest int64 if the file system cannot
// report it.
func (d *directory) free() int64 {
	usage, err := d.fs.GetDiskUsage(d.path)
	if err != nil {
		return math.MaxInt64
	}
	return int64(min(usage.AvailBytes, math.MaxInt64))
}
