//go:build linux

package main

import (
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	basedisk "github.com/tamp/tamp/internal/base/disk"
)

const (
	smallDiskSize = 64 << 20
	largeDiskSize = 2 << 30
)

// disk is the directory that holds one process's files. Each process has a file system of its
// own where the machine permits that, because on ext4 one program's sync also makes the other
// programs' renames durable.
type disk struct {
	dir string
	// small is true for a disk that the run may fill.
	small bool

	// mu keeps the ballast from being removed while a power cut has the disk unmounted.
	mu      sync.Mutex
	mounted bool
}

func (d *disk) image() string { return d.dir + ".img" }

// mountExt4 gives the disk a new ext4 file system, on an image beside its directory.
func (d *disk) mountExt4() error {
	size := int64(largeDiskSize)
	if d.small {
		size = smallDiskSize
	}
	if err := formatImage(d.image(), size); err != nil {
		return err
	}
	err := mountImage(d.image(), d.dir)
	d.mounted = err == nil
	return err
}

// mountTmpfs gives the disk a small file system in memory, which can be filled but loses nothing.
func (d *disk) mountTmpfs() error {
	err := unix.Mount("tmpfs", d.dir, "tmpfs", 0, "size="+strconv.Itoa(smallDiskSize))
	d.mounted = err == nil
	return err
}

// remount mounts a disk again that has been shut down. That replays its journal, as a boot does.
func (d *disk) remount() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := unmountWhenIdle(d.dir); err != nil {
		return err
	}
	err := mountImage(d.image(), d.dir)
	d.mounted = err == nil
	return err
}

func (d *disk) unmount() error {
	if !d.mounted {
		return nil
	}
	d.mounted = false
	return os.NewSyscallError("unmount", unix.Unmount(d.dir, unix.MNT_DETACH))
}

// sync makes everything on a mounted disk durable.
func (d *disk) sync() error {
	root, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(root.Fd())), root.Close())
}

// commitJournal makes every name and length on the disk durable, but no file's content.
func (d *disk) commitJournal() error { return basedisk.SyncDir(d.dir) }

// fill takes all free space, and returns the function that frees it.
func (d *disk) fill() (free func()) {
	path := filepath.Join(d.dir, "ballast")
	if file, err := os.Create(path); err == nil {
		// Reserving space is quick, and a write then takes the last blocks.
		const chunk = 1 << 20
		for offset := int64(0); unix.Fallocate(int(file.Fd()), 0, offset, chunk) == nil; {
			offset += chunk
		}
		_, err = file.Seek(0, io.SeekEnd)
		for block := make([]byte, chunk); err == nil; {
			_, err = file.Write(block)
		}
		_ = file.Close()
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		_ = os.Remove(path)
		// A later power cut would otherwise bring the ballast back.
		_ = d.commitJournal()
	}
}

// disks holds the disk of each process that has files, by the process's name.
type disks map[string]*disk

// mount gives each disk a file system, and reports whether their power can be cut. If it cannot,
// the small disks are in memory and the others are plain directories.
func (all disks) mount() (canCutPower bool, err error) {
	refusal := all.mountExt4()
	if refusal == nil {
		return true, nil
	}
	log.Print("no power will be cut: ", strings.ReplaceAll(refusal.Error(), "\n", "; "))
	if err := all.unmount(); err != nil {
		return false, err
	}
	for _, d := range all {
		if !d.small {
			continue
		}
		if err := d.mountTmpfs(); err != nil {
			log.Printf("no disk will be filled, since none can be mounted: %v", err)
			break
		}
	}
	return false, nil
}

func (all disks) mountExt4() error {
	var last *disk
	for _, last = range all {
		if err := last.mountExt4(); err != nil {
			return err
		}
	}
	return checkPowerCut(last)
}

// sync makes everything on the mounted disks durable.
func (all disks) sync() (err error) {
	for _, d := range all {
		if d.mounted {
			err = errors.Join(err, d.sync())
		}
	}
	return err
}

func (all disks) unmount() (err error) {
	for _, d := range all {
		err = errors.Join(err, d.unmount())
	}
	return err
}
