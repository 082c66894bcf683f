package stagetest

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
)

var (
	rounds    = flag.Uint64("rounds", 24, "the number of rounds of the differential test")
	firstSeed = flag.Uint64("seed", 1, "the seed of its first round")
	// A round mostly waits, because staging waits for the second of the newest table to pass.
	atOnce = flag.Int("rounds-at-once", 6, "how many of its rounds run at the same time")
)

// A run of at least judgedRounds must swap this many tables for each round on average, and write
// a new file for some of them. A run that swaps nothing would prove nothing.
const (
	judgedRounds     = 16
	swapsPerRound    = 4
	newFilesPerRound = 1
)

func TestApplyChangesNoContent(t *testing.T) {
	t.Parallel()
	var mutex sync.Mutex
	var running sync.WaitGroup
	total := counts{}
	turns := make(chan struct{}, *atOnce)
	for seed := *firstSeed; seed < *firstSeed+*rounds; seed++ {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
				r := newRound(t, seed)
				defer func() {
					if t.Failed() {
						t.Logf("repeat this with -seed %d -rounds 1; the owner was %+v", seed, r.owner)
					}
				}()
				r.play()
				mutex.Lock()
				defer mutex.Unlock()
				for what, n := range r.counts {
					total[what] += n
				}
			})
		})
	}
	running.Wait()
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%7d %s", total[what], what)
	}
	if total["rounds"] < judgedRounds {
		return
	}
	wantAtLeast := func(what string, least int) {
		if total[what] < least {
			t.Errorf("there were %d %s, want at least %d", total[what], what, least)
		}
	}
	wantAtLeast("swaps", swapsPerRound*total["rounds"])
	wantAtLeast("swaps for a new file", newFilesPerRound*total["rounds"])
	for _, o := range owners {
		wantAtLeast("swaps on "+o.name(), total["rounds on "+o.name()])
	}
}
