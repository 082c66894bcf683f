package bolt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/bolt/internal/compare"
	"github.com/tamp/tamp/pkg/bolt/internal/pack"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/swap"
	"github.com/tamp/tamp/pkg/store"
)

// purpose is what a file is opened for.
type purpose int

const (
	toInspect   purpose = iota // makes no refusal that does not keep the file from being read
	toCheck                    // makes the refusals of toCompact
	toCompact                  // opens the file for writing, and in the bbolt library too
	toCheckCopy                // makes the refusals of toCopy
	toCopy                     // opens the file in the bbolt library too, to write it elsewhere
)

// lock is exclusive where the file may be changed. The other purposes share it with readers.
func (p purpose) lock() disk.LockKind {
	if p == toCheck || p == toCompact {
		return disk.Exclusive
	}
	return disk.Shared
}

// source is an open, locked file whose header is sound.
type source struct {
	path    string // with no symbolic link in it
	file    *os.File
	info    fs.FileInfo
	tree    *page.Tree
	library *reader // only toCompact and toCopy; it owns file
}

var errChanged = store.Errorf(store.CodeBusy, "another process changed the store meanwhile; run again")

// openSource opens and locks the file at path, and checks its header.
func openSource(ctx context.Context, path string, purpose purpose) (*source, error) {
	// The lock belongs to the file, not the name: whoever held it may have put
	// another file there, and then that one is the store.
	for range 3 {
		src, err := openFile(path, purpose)
		if err != nil {
			return nil, err
		}
		if err = src.load(ctx, purpose); err == nil {
			return src, nil
		}
		now, statErr := os.Lstat(src.path)
		src.close()
		if replaced := statErr == nil && !os.SameFile(now, src.info); !replaced && !errors.Is(err, errChanged) {
			return nil, err
		}
	}
	return nil, errChanged
}

// openFile opens the regular file that path leads to, without locking it.
func openFile(path string, purpose purpose) (*source, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, store.Errorf(store.CodeUnsupported, "a directory, not a bbolt file")
	case !info.Mode().IsRegular(): // opening a pipe would block
		return nil, store.Errorf(store.CodeUnsupported, "a device, pipe or socket, not a bbolt file")
	case swap.IsTemp(path):
		return nil, store.Errorf(store.CodeUnsupported, "a temporary copy made by tamp, not a store; compacting its store removes it")
	}
	flag, needed := os.O_RDONLY, "read"
	if purpose == toCompact {
		flag, needed = os.O_RDWR, "write"
	}
	file, err := os.OpenFile(path, flag, 0)
	if store.CodeOf(err) == store.CodePermission && !errors.Is(err, syscall.EROFS) {
		return nil, fmt.Errorf("%w; run as a user who may %s the file", err, needed)
	} else if err != nil {
		return nil, err
	}
	return &source{path: path, file: file, info: info}, nil
}

// load locks the file, and maps its tree.
func (s *source) load(ctx context.Context, purpose purpose) error {
	meta, err := s.lock(ctx, purpose)
	if err != nil {
		return err
	}
	if purpose != toCompact && purpose != toCopy {
		s.tree, err = page.Map(s.file, meta)
		return err
	}
	if err := s.openLibrary(); err != nil {
		return err
	}
	if again, err := s.lock(ctx, purpose); err != nil {
		return err
	} else if again != meta {
		return errChanged
	}
	s.tree, err = page.Borrow(s.library.tx, meta)
	return err
}

// lock takes the lock, and reads what it then protects.
func (s *source) lock(ctx context.Context, purpose purpose) (page.Meta, error) {
	if err := swap.Lock(ctx, s.file, purpose.lock()); err != nil {
		return page.Meta{}, err
	}
	if !swap.Names(s.path, s.file) {
		return page.Meta{}, errChanged
	}
	info, err := s.file.Stat()
	if err != nil {
		return page.Meta{}, err
	}
	s.info = info
	return page.ReadMeta(s.file, info.Size())
}

// openLibrary opens the file in the bbolt library, and leaves it unlocked. The library insists on a shared lock
// while it opens, which would let in readers whose file is about to be invalidated.
func (s *source) openLibrary() (err error) {
	if err := disk.Unlock(s.file); err != nil {
		return err
	}
	if s.library, err = openReader(s.path, func(string, int, fs.FileMode) (*os.File, error) { return s.file, nil }); err != nil {
		return err
	}
	return disk.Unlock(s.file)
}

// openReader opens a file with the library, which then reads only the meta
// pages.
func openReader(path string, open func(string, int, fs.FileMode) (*os.File, error)) (*reader, error) {
	var r reader
	err := page.Guard(func() (err error) {
		if r.db, err = bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: swap.LockTimeout, OpenFile: open}); err != nil {
			return err
		}
		if r.tx, err = r.db.Begin(false); err != nil {
			return errors.Join(err, r.db.Close())
		}
		compare.ReadAhead(r.tx)
		return nil
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, swap.ErrLocked
	} else if err != nil {
		return nil, err
	}
	return &r, nil
}

// reader is a file as the bbolt library sees it.
//
// Begin reads the meta pages while it holds the library's locks, and a fault
// there would leave them held, so that Close hangs. Hence one transaction is
// begun straight after the open, and kept.
type reader struct {
	db *bbolt.DB
	tx *bbolt.Tx
}

func (r *reader) close() {
	_ = r.tx.Rollback()
	_ = r.db.Close()
}

// close releases the file. It may be called more than once. Every write has been synced
// by then, so an error in closing means nothing.
func (s *source) close() {
	if s.tree != nil {
		_ = s.tree.Close()
	}
	if s.library != nil {
		s.library.close()
		s.library = nil
	}
	_ = s.file.Close()
}

// scan checks the whole file and plans its copy.
func (s *source) scan(ctx context.Context, pageSize int, onPage func(page.Usage)) (pack.Plan, error) {
	s.tree.TouchAhead = spareCore()
	defer func() { s.tree.TouchAhead = false }()
	plan, err := pack.Measure(ctx, s.tree, pageSize, onPage)
	if err != nil {
		return plan, err
	}
	return plan, s.tree.CheckFreelist(plan.Used)
}

func spareCore() bool { return runtime.GOMAXPROCS(0) > 1 }

func (s *source) sizes(plan pack.Plan) sizes { return sizesOf(s.tree.Meta, s.info, plan) }

// isLocked reports whether another open file keeps this one from taking a lock of the given
// kind. The system tells that only by an attempt, so a lock that is free is held for an instant.
func (s *source) isLocked(kind disk.LockKind) bool {
	taken, err := disk.TryLock(s.file, kind)
	if taken {
		_ = disk.Unlock(s.file) // Closing the file ends the lock in any case.
	}
	return !taken && err == nil
}

// checkUnchanged fails if a writer has ignored the lock and changed the file.
func (s *source) checkUnchanged() error {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	meta, err := page.ReadMeta(s.file, info.Size())
	if err == nil && (meta != s.tree.Meta || info.Size() != s.info.Size()) {
		return errChanged
	}
	return err
}
