//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// ext4Options leave durability to the programs' own syncs. By default ext4 commits its
	// journal every five seconds, and writes a file out when it is renamed over another. Barriers
	// are off because whatever has reached the image survives a simulated power cut anyway.
	ext4Options = "commit=600,noauto_da_alloc,barrier=0,noinit_itable"

	// ext4Shutdown is the ioctl EXT4_IOC_SHUTDOWN. With noLogFlush it writes neither data nor the journal.
	ext4Shutdown = 0x8004587d
	noLogFlush   = 2

	blockSize = 4096
)

// formatImage creates a sparse file of the given size that holds an empty ext4 file system.
func formatImage(image string, size int64) error {
	if err := errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, size)); err != nil {
		return err
	}
	out, err := exec.Command("mkfs.ext4", "-q", "-b", fmt.Sprint(blockSize), "-m", "0", "-E", "lazy_itable_init,lazy_journal_init", image).CombinedOutput()
	if err != nil {
		return fmt.Errorf("run mkfs.ext4: %w, with the output %q", err, out)
	}
	return nil
}

// mountImage mounts an image on dir, through a loop device that detaches itself at the unmount.
func mountImage(image, dir string) error {
	file, err := os.OpenFile(image, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // nothing is written through it
	device, err := attachLoop(file)
	// Another program can take a free device first.
	for attempt := 0; errors.Is(err, unix.EBUSY) && attempt < 100; attempt++ {
		time.Sleep(10 * time.Millisecond)
		device, err = attachLoop(file)
	}
	if err != nil {
		return err
	}
	defer device.Close() //nolint:errcheck // nothing is written through it
	return os.NewSyscallError("mount", unix.Mount(device.Name(), dir, "ext4", 0, ext4Options))
}

// attachLoop attaches image to a free loop device, which stays attached while it is open or mounted.
func attachLoop(image *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close() //nolint:errcheck // nothing is written through it
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, fmt.Errorf("find a free loop device: %w", err)
	}
	device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
		_ = device.Close()
		return nil, fmt.Errorf("attach %s: %w", device.Name(), err)
	}
	return device, nil
}

// shutDown stops the file system at dir without a flush, so that whatever is only in memory is lost.
func shutDown(dir string) error {
	root, err := os.Open(dir)
	if err != nil {
		return err
	}
	err = unix.IoctlSetPointerInt(int(root.Fd()), ext4Shutdown, noLogFlush)
	return errors.Join(os.NewSyscallError("shut down ext4", err), root.Close())
}

// unmountWhenIdle unmounts dir. It waits for killed processes, which take a moment to close their files.
func unmountWhenIdle(dir string) error {
	deadline := time.Now().Add(time.Minute)
	for {
		err := unix.Unmount(dir, 0)
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return os.NewSyscallError("unmount", err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// writeBackSome writes a random half of the unsynced blocks under dir to the disk, as the kernel
// may at any time. A later write can then survive a power cut that an earlier one does not.
func writeBackSome(dir string) {
	// A file that cannot be written back only loses more, so errors do not matter.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			_ = writeBackSomeOf(path)
		}
		return nil
	})
}

func writeBackSomeOf(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // nothing is written through it
	info, err := file.Stat()
	if err != nil {
		return err
	}
	const writeAndWait = unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	for offset := int64(0); offset < info.Size() && err == nil; {
		length := blockSize * (1 + rand.Int64N(16))
		if rand.IntN(2) == 0 {
			err = unix.SyncFileRange(int(file.Fd()), offset, length, writeAndWait)
		}
		offset += length
	}
	return err
}

// checkPowerCut cuts the power of an idle disk, and fails unless that keeps a synced write and
// loses an unsynced one. Without this check, a run could count power cuts that do nothing.
func checkPowerCut(d *disk) error {
	path := filepath.Join(d.dir, "probe")
	synced := []byte("synced")
	if err := errors.Join(os.WriteFile(path, synced, 0o600), d.sync(), os.WriteFile(path, []byte("never synced"), 0o600)); err != nil {
		return err
	}
	if err := errors.Join(shutDown(d.dir), d.remount()); err != nil {
		return err
	}
	got, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if !bytes.Equal(got, synced) {
		return fmt.Errorf("a trial power cut left %q, want %q", got, synced)
	}
	return os.Remove(path)
}
