package external

import "syscall"

// ownProcessGroup keeps the console's Ctrl-C from the child, from its first instant.
func ownProcessGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
