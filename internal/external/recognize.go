// Package external finds other programs' stores, and works on them
// without letting one of them end the process. It measures a store at any time, and
// compacts one that nobody has open.
//
// Errors about one path do not repeat it: the caller knows how to show it.
package external

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

const whatToName = "name a Pebble directory or a bbolt file"

// engine is what every engine offers for a closed store.
type engine interface {
	store.Store
	Check(ctx context.Context) error
	Preflight(ctx context.Context, req store.Request) error
	Inspect(ctx context.Context, exact bool) (store.Info, error)
}

// NotStoreError says what a path holds instead of a store.
type NotStoreError struct {
	// Found describes the path, as in "is an empty file, not a store".
	Found string

	code store.Code
	// advice is for someone who has named the path as a store.
	advice string
}

// Error gives what was found, and the advice.
func (e *NotStoreError) Error() string { return e.Found + "; " + e.advice }

// Unwrap gives the error its kind.
func (e *NotStoreError) Unwrap() error { return e.code }

func notStore(found string) error {
	return &NotStoreError{Found: found, code: store.CodeUnsupported, advice: whatToName}
}

func isNotStore(err error) bool {
	_, ok := errors.AsType[*NotStoreError](err)
	return ok
}

// recognize picks the engine for path by its content, and changes nothing.
func recognize(path string) (engine, store.Engine, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, "", unreachable(path, err)
	case info.IsDir():
		found, err := recognizeDir(path)
		return found, store.Pebble, err
	case !info.Mode().IsRegular(): // opening a pipe would wait for ever
		return nil, "", notStore("is " + specialKind(info.Mode()) + ", not a store")
	case info.Size() == 0:
		return nil, "", notStore("is an empty file, not a store")
	}
	switch ok, err := bolt.Recognize(path); {
	case err != nil:
		return nil, "", withoutPath(err)
	case !ok:
		return nil, "", notStore("is a file, but not a bbolt store")
	}
	return bolt.Closed(path), store.Bolt, nil
}

func recognizeDir(path string) (engine, error) {
	dir, err := pebbledir.Identify(path)
	switch {
	case errors.Is(err, pebbledir.ErrNoStore) && isEmpty(path):
		return nil, notStore("is an empty directory, not a store")
	case errors.Is(err, pebbledir.ErrNoStore):
		return nil, &NotStoreError{
			Found: "is a directory, but not itself a store", code: store.CodeUnsupported, advice: "add -r to find the stores under it",
		}
	case store.CodeOf(err) == store.CodePermission:
		return nil, withoutPath(err)
	case err != nil:
		return nil, err
	case dir.NeedsV1():
		return lsmv1.Closed(path), nil
	}
	return lsm.Closed(path), nil
}

func unreachable(path string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return withoutPath(err)
	}
	if target, err := os.Readlink(path); err == nil {
		return &NotStoreError{
			Found: "is a symbolic link to " + target + ", which does not exist", code: store.CodeNotFound, advice: "check that its disk is mounted",
		}
	}
	return &NotStoreError{Found: "does not exist", code: store.CodeNotFound, advice: whatToName}
}

func withoutPath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run tamp as the store's owner or as root", err)
	}
	return err
}

func specialKind(mode fs.FileMode) string {
	switch {
	case mode&fs.ModeNamedPipe != 0:
		return "a named pipe"
	case mode&fs.ModeSocket != 0:
		return "a socket"
	}
	return "a device"
}

func isEmpty(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer f.Close() //nolint:errcheck // only read
	_, err = f.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// Candidate returns nil when path holds a Pebble or bbolt store, even a damaged
// or unreadable one, which must fail where people see it. Otherwise it says
// what path holds.
func Candidate(path string) error {
	if _, _, err := recognize(path); isNotStore(err) || errors.Is(err, store.CodeUnsupported) {
		return err
	}
	return nil
}

// Resolve gives the one absolute name of a path, whatever links lead to it. A
// path that cannot be followed stays as it is.
func Resolve(path string) string {
	resolved, err := disk.RealPath(path)
	if err != nil {
		return path
	}
	return resolved
}
