package swap

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

// LockTimeout is how long to wait for a lock: enough for an owner that is just
// closing, and short, because a running owner never lets go.
const LockTimeout = 200 * time.Millisecond

// ErrLocked says that someone else has the file's lock.
var ErrLocked = store.WithRemedy(store.Errorf(store.CodeLocked, "the store is open in another process; stop that process and run again, "+
	"or compact it online from inside that process with bolt.Open and Compact"),
	store.Remedy{Kind: store.RemedyStopOwner})

// Lock takes the lock that bbolt takes, and waits for it for at most LockTimeout. Closing f releases it.
func Lock(ctx context.Context, f *os.File, kind disk.LockKind) error {
	for deadline := time.Now().Add(LockTimeout); ; {
		locked, err := disk.TryLock(f, kind)
		switch {
		case err != nil:
			return fmt.Errorf("lock the file: %w", err)
		case locked:
			return nil
		case time.Now().After(deadline):
			return ErrLocked
		}
		if err := wait.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}
