package provision

import "testing"

func TestVersionsWithoutSoundAtomicBatchesAreTooOld(t *testing.T) {
	for version, want := range map[string]bool{
		"1.4.1":          true,
		"2.9.25":         true,
		"2.11.9":         true,
		"2.12.0":         true,
		"2.12.0-RC.3":    true,
		"2.12.1-RC.1":    true,
		"v2.12.0+build":  true,
		"2.12.1":         false,
		"2.12.1+build-7": false,
		"2.12.2-RC.1":    false,
		"2.12.10":        false,
		"2.15.3-beta":    false,
		"3.0.0":          false,
		"":               false,
	} {
		if got := tooOld(version); got != want {
			t.Errorf("tooOld(%q) = %v, want %v", version, got, want)
		}
	}
}
