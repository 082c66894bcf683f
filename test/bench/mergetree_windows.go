package main

import (
	"syscall"
	"time"
)

// processorTime is what this process has used, its garbage collector included.
func processorTime() time.Duration {
	var created, ended, kernel, user syscall.Filetime
	self, _ := syscall.GetCurrentProcess() // neither call fails for one's own process
	_ = syscall.GetProcessTimes(self, &created, &ended, &kernel, &user)
	return time.Duration(kernel.Nanoseconds() + user.Nanoseconds() - 2*new(syscall.Filetime).Nanoseconds())
}
