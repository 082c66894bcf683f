package hooks

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/store"
)

// Each store has two files in the state directory. Both are empty, so they need no
// block of a full disk and hold no command that could be run.
const (
	// claimSuffix is locked by the tamp that stops and starts the store's service. It is never removed.
	claimSuffix = ".lock"
	// markerSuffix exists from before the stop until the service is back. The stop
	// command shares its lock, and so shows when it outlives tamp.
	markerSuffix = ".stopped-v1"
)

// markers are the claimed files of a service's stores.
type markers struct {
	dir    string
	paths  []string
	claims []*os.File
	open   []*os.File
}

func (s Service) fileOf(storePath string) string {
	sum := sha256.Sum256([]byte(storePath))
	return filepath.Join(s.StateDir, fmt.Sprintf("service-%x", sum[:12]))
}

// LeftStopped reports whether a run has stopped the service and not seen it come back.
func (s Service) LeftStopped() bool {
	for path := range s.Stores {
		if _, err := os.Lstat(s.fileOf(path) + markerSuffix); err == nil {
			return true
		}
	}
	return false
}

// claim keeps other runs from taking this one's markers for those of a crash.
func (s Service) claim() (*markers, error) {
	if errUnsupported != nil {
		return nil, errUnsupported
	}
	if len(s.Stores) > MaxStores {
		return nil, store.Errorf(store.CodeInvalid, "one stop covers at most %d stores, and there are %d; name fewer at a time", MaxStores, len(s.Stores))
	}
	if err := os.MkdirAll(s.StateDir, 0o700); err != nil {
		return nil, errNoMarker(err)
	}
	m := &markers{dir: s.StateDir}
	for _, path := range slices.Sorted(maps.Keys(s.Stores)) {
		f, err := os.OpenFile(s.fileOf(path)+claimSuffix, os.O_CREATE|os.O_RDWR, 0o600)
		if err != nil {
			m.release()
			return nil, errNoMarker(err)
		}
		m.claims, m.paths = append(m.claims, f), append(m.paths, s.fileOf(path)+markerSuffix)
		if locked, err := disk.TryLock(f, disk.Exclusive); err != nil {
			m.release()
			return nil, errNoMarker(err)
		} else if !locked {
			m.release()
			return nil, store.Errorf(store.CodeBusy, "another tamp has stopped the service of %s, and will start it; wait for that to end", path)
		}
	}
	return m, nil
}

func errNoMarker(err error) error {
	return store.WithRemedy(fmt.Errorf("the service was left as it is, since its stop cannot be recorded: %w; "+
		"point XDG_STATE_HOME, or an executor's data directory, at a directory that can take an empty file", err),
		store.Remedy{Kind: store.RemedyMoveState})
}

// set makes the markers durable, or leaves none.
func (m *markers) set() (err error) {
	defer func() {
		if err != nil {
			_ = m.clear() // one that stays costs only a needless start
			err = errNoMarker(err)
		}
	}()
	for _, path := range m.paths {
		f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
		if err != nil {
			return err
		}
		m.open = append(m.open, f)
		if _, err := disk.TryLock(f, disk.Exclusive); err != nil {
			return err
		}
		if err := f.Sync(); err != nil {
			return err
		}
	}
	// The state directory may itself be new. Those above it may be unreadable.
	for dir := m.dir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		_ = disk.SyncDir(filepath.Dir(dir))
	}
	return disk.SyncDir(m.dir)
}

func (m *markers) clear() error {
	for _, path := range m.paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the service is up, but the next run will start it again: %w", err)
		}
	}
	return nil
}

// awaitStopCommand waits for a stop command that a killed tamp left running.
func (m *markers) awaitStopCommand(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, path := range m.paths {
		f, err := os.Open(path)
		if err != nil {
			continue
		}
		for {
			if locked, err := disk.TryLock(f, disk.Exclusive); locked || err != nil || wait.Sleep(ctx, pollEvery) != nil {
				break
			}
		}
		_ = f.Close() // only read
	}
}

func (m *markers) release() {
	for _, f := range m.claims {
		_ = disk.Unlock(f) // a process that is being forked has a copy for an instant
	}
	for _, f := range slices.Concat(m.open, m.claims) {
		_ = f.Close() // nothing was written
	}
}
