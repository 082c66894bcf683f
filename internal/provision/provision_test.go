package provision

import "testing"

func TestVersionsWithoutAtomicBatchesAreTooOld(t *testing.T) {
	for version, want := range map[string]bool{"1.4.1": true, "2.9.25": true, "2.11.9": true, "2.12.0": false, "2.15.3-beta": false, "3.0.0": false} {
		if tooOld(version) != want {
			t.Errorf("tooOld(%s) is not %v", version, want)
		}
	}
}
