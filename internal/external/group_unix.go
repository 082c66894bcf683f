//go:build unix

package external

import "syscall"

// ownProcessGroup keeps the terminal's Ctrl-C from the child, from its first instant.
func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
