package lsmv1

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/cockroachdb/pebble/vfs"

	"github.com/tamp/tamp/pkg/lsm/internal/offline"
)

// files is the file system of a closed store. It sends every change through an
// offline.Disk, and refuses the changes that a compaction does not need.
type files struct {
	vfs.FS
	disk *offline.Disk
}

func (f files) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	return adapt(f.disk.Open(name, slices.Contains(options, vfs.SequentialReadsOption)))
}

func (f files) Create(name string) (vfs.File, error) {
	return adapt(f.disk.Create(name))
}

func (f files) List(dir string) ([]string, error) { return f.disk.List(dir) }
func (f files) Remove(name string) error          { return f.disk.Remove(name) }
func (f files) Rename(from, to string) error      { return f.disk.Rename(from, to) }
func (files) Lock(string) (io.Closer, error)      { return offline.NoLock{}, nil }
func (files) MkdirAll(string, os.FileMode) error  { return nil }
func (files) Link(_, _ string) error              { return errors.ErrUnsupported }
func (files) RemoveAll(string) error              { return errors.ErrUnsupported }

func (files) OpenReadWrite(string, ...vfs.OpenOption) (vfs.File, error) {
	return nil, errors.ErrUnsupported
}

func (files) ReuseForWrite(_, _ string) (vfs.File, error) {
	return nil, errors.ErrUnsupported
}

// adapt returns an offline.File as a vfs.File.
func adapt(f *offline.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return f, nil
}
