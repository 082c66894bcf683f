//go:build unix

package offline

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

// locking is held from the search for a LOCK file's descriptor until the file is opened.
var locking sync.Mutex

// tryLock takes a lock that conflicts with Pebble's, or fails at once with errLocked.
func tryLock(path string, exclusive bool) (*os.File, error) {
	locking.Lock()
	defer locking.Unlock()
	// Closing any descriptor of the file would drop the POSIX lock of an owner in
	// this process, so that case must be found without opening it.
	if openHere(path) {
		return nil, errLocked
	}
	flag := os.O_RDONLY
	request := unix.Flock_t{Type: unix.F_RDLCK}
	if exclusive {
		flag = os.O_RDWR
		request.Type = unix.F_WRLCK
	}
	f, err := os.OpenFile(path, flag|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(f.Fd(), setLock, &request); err != nil {
		_ = f.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			return nil, errLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}

// testLock fails with errLocked if a process holds Pebble's lock for writing. It takes no lock.
func testLock(path string) error {
	locking.Lock()
	defer locking.Unlock()
	if openHere(path) {
		return errLocked
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // only read
	request := unix.Flock_t{Type: unix.F_RDLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &request); err != nil {
		return &fs.PathError{Op: "test the lock of", Path: path, Err: err}
	}
	if request.Type != unix.F_UNLCK {
		return errLocked
	}
	return nil
}

// openHere reports whether this process has the file at path open.
func openHere(path string) bool {
	var file, open unix.Stat_t
	if unix.Stat(path, &file) != nil {
		return false
	}
	descriptors, _ := os.ReadDir("/dev/fd")
	return slices.ContainsFunc(descriptors, func(entry fs.DirEntry) bool {
		fd, err := strconv.Atoi(entry.Name())
		return err == nil && unix.Fstat(fd, &open) == nil && open.Dev == file.Dev && open.Ino == file.Ino
	})
}

// accessForNewFiles gives the access rules for the files that this process makes in the store:
// those of the old files or, where it cannot give their owner, others under which nobody loses
// access. It fails if there are none, or if this process may not change the store.
func accessForNewFiles(dir, manifest string, old disk.Access) (disk.Access, error) {
	if err := checkWritable(dir); err != nil {
		return old, err
	}
	info, err := os.Stat(dir)
	if err != nil || disk.CanGive(old.Owner, info) {
		return old, err
	}
	f, err := os.Open(filepath.Join(dir, manifest))
	if err != nil {
		return old, err
	}
	defer f.Close() //nolint:errcheck // only read
	access, err := old.ForThisUser(info, disk.HasACLs(f))
	if err == nil && info.Mode()&fs.ModeSticky != 0 && !disk.IsOwn(info) {
		err = errors.New("the directory's sticky bit keeps this user from removing them; clear that bit")
	}
	if err != nil {
		return old, store.Errorf(store.CodePermission, "the store's files belong to %d:%d, and this user cannot replace them by files "+
			"that their owner can still use: %w, or run as that user and group, or as root", old.UID, old.GID, err)
	}
	return access, nil
}

// checkWritable fails unless this process can make files in dir, and lock the store.
func checkWritable(dir string) error {
	if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil {
		return store.Errorf(store.CodePermission, "cannot write in the store's directory: %w", withAccessAdvice(err, "run as its owner"))
	}
	if err := unix.Access(filepath.Join(dir, "LOCK"), unix.W_OK); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return store.Errorf(store.CodePermission, "cannot write the store's LOCK file: %w", withAccessAdvice(err, "run as its owner, or as root"))
	}
	return nil
}

// renameOpen gives an open file a new name.
func renameOpen(f *os.File, path string) (*os.File, error) { return f, os.Rename(f.Name(), path) }

// unlock releases the lock and closes the file. Closing alone is not enough: a child that
// this process is just starting shares the descriptor for a moment, and would keep the
// lock.
func unlock(f *os.File) {
	_ = unix.FcntlFlock(f.Fd(), setLock, &unix.Flock_t{Type: unix.F_UNLCK})
	_ = f.Close() // nothing was written to it
}
