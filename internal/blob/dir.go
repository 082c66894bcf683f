package blob

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
)

const (
	dirStallTimeout = time.Minute
	// unfinishedPrefix starts with a dot, so it is no part of any name.
	unfinishedPrefix = ".tamp-put-"
	// syncEvery keeps each sync short enough not to look like a dead share.
	syncEvery      = 32 << 20
	createAttempts = 100
)

// Dir keeps each name as a file below path, which several hosts may share. The directory
// must exist: while it does not, every call fails with store.CodeUnavailable.
func Dir(path string) Store { return Guarded{Backend: directory(path), StallTimeout: dirStallTimeout} }

// directory is the Backend of Dir.
type directory string

func (d directory) String() string { return "directory " + string(d) }

// withRoot runs work in the directory. It opens it anew for each call, because a share may
// have been mounted since the last.
func (d directory) withRoot(work func(*os.Root) error) error {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return fmt.Errorf("%w; mount or create the directory", err)
	}
	return errors.Join(work(root), root.Close())
}

func (d directory) Put(ctx context.Context, _ *Call, name string, content *Content) error {
	return d.withRoot(func(root *os.Root) error {
		parent := path.Dir(name)
		unfinished := path.Join(parent, unfinishedPrefix+rand.Text())
		file, err := create(root, unfinished)
		if err == nil {
			err = errors.Join(fill(file, content), file.Close(), ctx.Err())
		}
		if err == nil {
			err = root.Rename(unfinished, name)
		}
		if err != nil {
			_ = root.Remove(unfinished) // Tidy removes it if this fails.
			prune(root, parent)
			return err
		}
		// Whoever made the directories above may not have synced them yet.
		for dir := parent; ; dir = path.Dir(dir) {
			if err := disk.SyncDirWith(root.Open, dir); err != nil || dir == "." {
				return err
			}
		}
	})
}

// create creates a new file with its directories. It tries again when another process
// prunes a directory before the file is in it.
func create(root *os.Root, name string) (file *os.File, err error) {
	for range createAttempts {
		if err = root.MkdirAll(path.Dir(name), 0o777); err == nil {
			file, err = root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) && !errors.Is(err, syscall.ESTALE) {
			break
		}
	}
	return file, err
}

// fill writes the content to file, and syncs it.
func fill(file *os.File, content *Content) error {
	buffer := make([]byte, min(content.Left(), 1<<20))
	for unsynced := 0; content.Left() > 0; {
		data, err := content.Next(buffer)
		if err != nil {
			return err
		}
		if _, err := file.Write(data); err != nil {
			return err
		}
		unsynced += len(data)
		if unsynced >= syncEvery {
			if err := file.Sync(); err != nil {
				return err
			}
			unsynced = 0
		}
	}
	return file.Sync()
}

// prune removes dir and those above it while they are empty, and gives the first that stays.
func prune(root *os.Root, dir string) string {
	for ; dir != "."; dir = path.Dir(dir) {
		info, err := root.Lstat(dir)
		if err == nil && info.IsDir() {
			err = root.Remove(dir)
		} else if err == nil {
			break
		}
		if err != nil && !isNotExist(err) {
			break
		}
	}
	return dir
}

func isNotExist(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// checkFile returns nil only if name is a regular file.
func checkFile(root *os.Root, name string) error {
	info, err := root.Lstat(name)
	switch {
	case isNotExist(err), err == nil && info.IsDir():
		return ErrAbsent
	case err == nil && !info.Mode().IsRegular():
		return errors.New("it is a link or a special file; put the file itself there")
	}
	return err
}

func (d directory) Get(_ context.Context, _ *Call, name string, w io.Writer) error {
	return d.withRoot(func(root *os.Root) error {
		if err := checkFile(root, name); err != nil || w == nil {
			return err
		}
		file, err := root.Open(name)
		if isNotExist(err) {
			return ErrAbsent
		} else if err != nil {
			return err
		}
		_, err = io.Copy(w, file)
		return errors.Join(err, file.Close())
	})
}

func (d directory) Delete(_ context.Context, _ *Call, name string) error {
	return d.withRoot(func(root *os.Root) error {
		err := checkFile(root, name)
		if err == nil {
			err = root.Remove(name)
		}
		if err == nil || isNotExist(err) {
			err = disk.SyncDirWith(root.Open, prune(root, path.Dir(name)))
		}
		if isNotExist(err) || errors.Is(err, ErrAbsent) {
			return nil
		}
		return err
	})
}

// walk visits what lies in directories that have valid names, and follows no link.
func walk(ctx context.Context, c *Call, root *os.Root, visit func(name string, info fs.FileInfo) error) error {
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		c.Progress()
		if name == "." {
			return err
		}
		if entry.IsDir() && CheckName(name) != nil {
			return fs.SkipDir
		}
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil {
			err = visit(name, info)
		}
		if err != nil && !isNotExist(err) { // others delete meanwhile
			return err
		}
		return ctx.Err()
	})
}

func (d directory) List(ctx context.Context, c *Call) (objects []Object, err error) {
	err = d.withRoot(func(root *os.Root) error {
		return walk(ctx, c, root, func(name string, info fs.FileInfo) error {
			if info.Mode().IsRegular() {
				objects = append(objects, Object{Name: name, Modified: info.ModTime()})
			}
			return nil
		})
	})
	return objects, err
}

func (d directory) Tidy(ctx context.Context, c *Call, cutoff time.Time) error {
	return d.withRoot(func(root *os.Root) error {
		return walk(ctx, c, root, func(name string, info fs.FileInfo) error {
			switch {
			case !info.ModTime().Before(cutoff):
			case info.IsDir():
				prune(root, name)
			case strings.HasPrefix(info.Name(), unfinishedPrefix):
				if err := root.Remove(name); err != nil {
					return err
				}
				prune(root, path.Dir(name))
			}
			return nil
		})
	})
}
