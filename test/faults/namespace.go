//go:build linux

package main

import (
	"context"
	"os"
	"os/exec"
	"syscall"
)

// startInNamespace starts this program again with the given arguments, in a mount namespace of
// its own. The kernel removes that namespace's mounts when its last process ends, so none is
// left behind however the run ends. The child gets SIGTERM when ctx ends.
func startInNamespace(ctx context.Context, args []string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd, cmd.Start()
}
