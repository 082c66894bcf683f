package cli

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/format/units"
)

func checkParser[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil {
			t.Errorf("%q = %v; want an error", text, got)
		}
	}
}

func TestQuantitiesAsPeopleTypeThem(t *testing.T) {
	checkParser(t, units.ParseSize, map[string]int64{"4096": 4096, "32KiB": 32 << 10, "50 MB": 50e6, "50mb": 50e6, "1.5GB": 15e8, "2Gi": 2 << 30},
		"", "MB", "50M", "50k", "50Mb", "50Mib", "1,5MB", "-1MB", "1e3", "0.1B", "5MB5", "9999999999TB")
	checkParser(t, units.ParseRate, map[string]int64{"50 MB/s": 50e6, "1MiB / sec": 1 << 20, "0": 0, "1000000": 1e6, "50B": 50},
		"50", "50Mbps", "50MB/min", "/s")
	checkParser(t, units.ParseShare, map[string]float64{"30%": 0.3, "12.5 %": 0.125, "0": 0, "100%": 1}, "30", "0.3", "101%", "-5%", "%", "NaN%")
	checkParser(t, units.ParseDuration, map[string]time.Duration{
		"1d": 24 * time.Hour, "1h30m": 90 * time.Minute, "1H 30 min": 90 * time.Minute, "1.5 days": 36 * time.Hour, "0": 0, "250ms": 250 * time.Millisecond,
	}, "", "30", "1h30", "1M", "1y", "-1h", "99999999w")
}

func TestEveryGoDurationReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := time.Duration(rapid.Int64Range(0, int64(400*24*time.Hour)).Draw(t, "ns"))
		if got, err := units.ParseDuration(want.String()); got != want || err != nil {
			t.Fatalf("%v = %v, %v", want, got, err)
		}
	})
}
