package cli

import (
	"testing"
)

func TestSurveysAreAtLeastASecondApart(t *testing.T) {
	for text, valid := range map[string]bool{"0": false, "999ms": false, "1s": true} {
		if _, err := parseSurveyEvery(text); (err == nil) != valid {
			t.Errorf("%s gives the error %v; want valid = %t", text, err, valid)
		}
	}
}
