package offline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

// lockTimeout is how long to wait for the lock. It is long enough for a holder that is
// just exiting.
const lockTimeout = 300 * time.Millisecond

var errLocked = store.WithRemedy(store.Errorf(store.CodeLocked, "the store is open in another process, or elsewhere in this one; "+
	"stop its owner first, "+
	"or compact it online by embedding tamp in the owner with lsm.Attach"),
	store.Remedy{Kind: store.RemedyStopOwner})

// lock takes Pebble's own lock on dir: shared to read, exclusive to write. It
// creates no LOCK file, and fails with fs.ErrNotExist if there is none.
func lock(ctx context.Context, dir string, exclusive bool) (f *os.File, err error) {
	err = retryWhileLocked(ctx, func() (err error) {
		f, err = tryLock(filepath.Join(dir, "LOCK"), exclusive)
		return err
	})
	return f, err
}

// awaitUnlocked fails as a shared lock would, and takes none.
func awaitUnlocked(ctx context.Context, dir string) error {
	return retryWhileLocked(ctx, func() error { return testLock(filepath.Join(dir, "LOCK")) })
}

// inUse reports whether a process has the store open now.
func inUse(dir string) bool { return errors.Is(testLock(filepath.Join(dir, "LOCK")), errLocked) }

// retryWhileLocked repeats try while it finds the store locked, for at most lockTimeout.
func retryWhileLocked(ctx context.Context, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		if store.CodeOf(err) == store.CodePermission {
			return withAccessAdvice(err, "run as the store's owner")
		}
		if !errors.Is(err, errLocked) || time.Since(start) > lockTimeout {
			return err
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// withAccessAdvice adds the way out to a refused access. That is userAdvice, unless the
// file system is read-only, where no other user would fare better.
func withAccessAdvice(err error, userAdvice string) error {
	if errors.Is(err, syscall.EROFS) {
		return fmt.Errorf("%w; remount the file system read-write, or copy the store to a writable one", err)
	}
	return fmt.Errorf("%w; %s", err, userAdvice)
}
