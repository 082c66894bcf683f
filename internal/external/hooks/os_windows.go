package hooks

import (
	"os"
	"syscall"

	"github.com/tamp/tamp/pkg/store"
)

func ownSession() *syscall.SysProcAttr { return nil }

func killGroup(leader *os.Process) error { return leader.Kill() }

// tryLock fails, so that no service is ever stopped here.
func tryLock(*os.File) (bool, error) {
	return false, store.Errorf(store.CodeUnsupported, "stop and start commands need Linux or macOS")
}

func unlock(*os.File) {}
