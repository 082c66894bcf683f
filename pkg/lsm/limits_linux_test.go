package lsm_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

func TestACancelEndsTheReadingOfAPaddedLog(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		d.set(key(1), key(2))
		d.close()
		// The padding is a hole, and would take minutes to read.
		testutil.Must(t, os.Truncate(slices.Max(glob(t, dir, "*.log")), 1<<38))
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		var phase store.Phase
		req := store.Request{OnProgress: func(p store.Progress) { phase = p.Phase }}
		if _, err := o.closed(dir).Compact(ctx, req); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the deadline", err)
		}
		if phase != store.PhaseScan {
			t.Errorf("the last phase reported is %q, want the scan", phase)
		}
	})
}

func TestTooFewOpenFilesAreNotAnInternalError(t *testing.T) {
	each(t, func(t *testing.T, o owner) {
		dir := t.TempDir()
		d := o.open(t, dir)
		for i := range 60 {
			d.set(key(0), key(i))
			d.set(key(100), key(i))
			d.flush()
		}
		d.close()
		before := o.content(t, dir)
		child := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -n 40 && exec "$0"`, os.Args[0])
		child.Env = append(os.Environ(), "TAMP_TEST_COMPACT="+dir, fmt.Sprint("TAMP_TEST_FORMAT=", o.format))
		if got := strings.TrimSpace(string(testutil.Value(child.Output())(t))); got != string(store.CodePermission) {
			t.Errorf("got %q, want the code for a limit of the system", got)
		}
		if o.content(t, dir) != before {
			t.Error("the content has changed")
		}
	})
}
