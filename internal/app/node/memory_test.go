package node

import (
	"math"
	"runtime/debug"
	"testing"
)

func TestTheMemoryLimitCoversTablesAndNATS(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	for name, each := range map[string]struct {
		services Services
		want     int64
	}{
		"a planner":          {Services{Plan: true}, math.MaxInt64},
		"a small table host": {Services{Execute: true, Hosting: Hosting{Memory: 16 << 20}}, 128 << 20},
		"all":                {Services{Embed: true, Execute: true}, 1 << 30 / 10 * 9},
		"all without tables": {Services{Embed: true, Execute: true, Hosting: Hosting{Off: true}}, 1 << 30 / 10 * 9},
	} {
		LimitMemory(each.services)
		if got := debug.SetMemoryLimit(math.MaxInt64); got != each.want {
			t.Errorf("%s has the limit %d, want %d", name, got, each.want)
		}
	}
}
