//go:build linux

package main

import (
	"log"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// beforeSyncSignal asks a restarter to die when it next calls a sync, before that call does
// anything. The most writes are then unsynced, so a power cut shows whether their order matters.
// A kill at a random time would seldom meet that instant.
const beforeSyncSignal = syscall.SIGUSR1

// dieBeforeSyncOnSignal makes this process obey beforeSyncSignal.
func dieBeforeSyncOnSignal() {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, beforeSyncSignal)
	go func() {
		<-asked
		if err := forbidSyncs(); err != nil {
			log.Printf("cannot die before a sync, so the parent will kill this process: %v", err)
		}
	}()
}

// forbidSyncs installs a seccomp filter, by which the kernel kills this process when any of its
// threads calls fsync or fdatasync.
func forbidSyncs() error {
	// The filter must be installed by the thread that has given up new privileges.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	// The kill would otherwise write a core file.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	// The first instruction loads the number of the system call, and a jump skips Jt instructions.
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_KILL_PROCESS},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}
