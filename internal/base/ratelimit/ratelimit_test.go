package ratelimit

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestPacerHoldsTheRateAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer := New(1000)
		for range 2 {
			start := time.Now()
			for range 30 {
				if err := pacer.Wait(t.Context(), 100); err != nil {
					t.Fatal(err)
				}
			}
			if took, want := time.Since(start), 3*time.Second-maxCatchUp; took != want {
				t.Fatalf("3000 bytes took %v, want %v", took, want)
			}
			<-time.After(time.Hour)
		}
	})
}

func TestWaitEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, rate := range []int64{0, 1} {
		if err := New(rate).Wait(ctx, 1<<20); !errors.Is(err, context.Canceled) {
			t.Errorf("rate %d: got %v, want context.Canceled", rate, err)
		}
	}
}
