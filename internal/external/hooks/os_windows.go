package hooks

import (
	"os"
	"syscall"

	"github.com/tamp/tamp/pkg/store"
)

func ownSession() *syscall.SysProcAttr { return nil }

func killGroup(leader *os.Process) error { return leader.Kill() }

// errUnsupported keeps any service from being stopped on this system.
var errUnsupported = store.Errorf(store.CodeUnsupported, "stop and start commands need Linux or macOS")
