package mergetree

import (
	"math"
	"testing"

	"github.com/tamp/tamp/pkg/lsm/mergetree/internal/levels"
)

func TestFilesWhoseTimesWereTakenForMillisecondsAreReadAgain(t *testing.T) {
	for stored, want := range map[int64]int64{
		1_798_156_800:                1_798_156_800,
		levels.NoTime:                levels.NoTime,
		1_798_156_800_000_000 / 1000: math.MinInt64,
		20261225143000 / 1000:        math.MinInt64,
	} {
		if got := withUnsureTimes([]*levels.File{{MinTime: stored}}, false)[0].MinTime; got != want {
			t.Errorf("the earliest time %d becomes %d, want %d", stored, got, want)
		}
	}
}
