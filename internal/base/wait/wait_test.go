package wait

import (
	"slices"
	"testing"
	"time"
)

func TestBackoffDoublesUpToItsMaximumAndStartsOverAfterAReset(t *testing.T) {
	backoff := Backoff{First: 2, Max: 9}
	got := []time.Duration{backoff.Next(), backoff.Next(), backoff.Next(), backoff.Next(), backoff.Next()}
	backoff.Reset()
	got = append(got, backoff.Next())
	if want := []time.Duration{2, 4, 8, 9, 9, 2}; !slices.Equal(got, want) {
		t.Errorf("the delays are %v, want %v", got, want)
	}
}
