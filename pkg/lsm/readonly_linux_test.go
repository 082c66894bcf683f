package lsm_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

func TestAReadOnlyMountIsNamedAsTheCause(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		root := disktest.Small(t, 16<<20)
		dir := filepath.Join(root, "db")
		o.bloat(t, dir, 200)
		// A child that another test is starting can hold the store's files for a moment.
		err := unix.Mount("", root, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
		for deadline := time.Now().Add(10 * time.Second); errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
			err = unix.Mount("", root, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
		}
		testutil.Must(t, err)

		_, compactErr := o.closed(dir).Compact(t.Context(), store.Request{})
		for call, err := range map[string]error{"Check": o.closed(dir).Check(t.Context()), "Compact": compactErr} {
			const want = "read-only file system; remount"
			if store.CodeOf(err) != store.CodePermission {
				t.Fatalf("%s gave %v, want the code %q", call, err, store.CodePermission)
			}
			if text := err.Error(); !strings.Contains(text, want) || strings.Contains(text, "run as") {
				t.Errorf("%s gave %q, want %q and no advice to change the user", call, text, want)
			}
		}
	})
}
