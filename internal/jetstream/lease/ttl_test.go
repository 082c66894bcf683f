package lease

import (
	"testing"
	"time"
)

func TestALeaseLastsFromTwoSecondsToADay(t *testing.T) {
	for ttl, valid := range map[time.Duration]bool{
		2*time.Second - 1: false,
		2 * time.Second:   true,
		24 * time.Hour:    true,
		24*time.Hour + 1:  false,
	} {
		if _, err := TTL(ttl); (err == nil) != valid {
			t.Errorf("TTL(%v) gave error %v, want valid = %v", ttl, err, valid)
		}
	}
}
