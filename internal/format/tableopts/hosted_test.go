package tableopts

import "testing"

func TestTheChangelogsSizeIsZeroOrAtLeastOneMegabyte(t *testing.T) {
	for value, valid := range map[string]bool{"0": true, "1": false, "1023kb": false, "1mb": true, "-1": false} {
		if _, err := ParseHosted(map[string]string{"changelog.size-retained": value}); (err == nil) != valid {
			t.Errorf("%s gave %v, want it to be valid: %v", value, err, valid)
		}
	}
}
