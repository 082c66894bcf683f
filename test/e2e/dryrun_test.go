package e2e

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
)

func TestADryRunChangesNothingAndIsNearWhatIsThenFreed(t *testing.T) {
	t.Parallel()
	for _, kind := range []demo.Kind{demo.Pebble, demo.PebbleV1, demo.Bolt} {
		// A copy lacks the space that Pebble reserves past its logs, which would be all the room that the job needs.
		original, path := filepath.Join(t.TempDir(), "store"), filepath.Join(t.TempDir(), "store")
		testutil.Must(t, demo.Bloat(t.Context(), kind, original, 10_000))
		disktest.Copy(t, original, path)
		before := disktest.Fingerprint(t, path)
		compact := func(flags ...string) messages.Operation {
			return decode[messages.Operation](env{}.run(t, 0, append([]string{"compact", path, "--json"}, flags...)...))
		}
		dry, withMinimum := compact("--dry-run"), compact("--dry-run", "--min-garbage", "99%")
		equal(t, "the files", disktest.Fingerprint(t, path), before)
		equal(t, "the size after a dry run with a high minimum", withMinimum.Bytes.After, withMinimum.Bytes.Before)
		done := compact().Bytes
		off := float64(dry.Bytes.Before-dry.Bytes.After)/float64(done.Before-done.After) - 1
		t.Logf("%s: off by %.1f%%", kind, 100*off)
		if !dry.DryRun || dry.Bytes.Scratch == 0 || math.Abs(off) > 0.15 {
			t.Errorf("%s: the dry run gave %+v, want scratch space and within 15%% of the real %+v", kind, dry.Bytes, done)
		}
	}
}
