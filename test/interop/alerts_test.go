// Package interop tests tamp against other programs and libraries.
package interop

import (
	"os"
	"os/exec"
	"testing"
)

func TestPromtoolAcceptsTheRules(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not installed")
	}
	for command, file := range map[string]string{"check": "../../deploy/prometheus/alerts.yml", "test": "../../deploy/prometheus/alerts_test.yml"} {
		// Go's test cache knows only the files that the test itself looks at.
		if _, err := os.Stat(file); err != nil {
			t.Fatal(err)
		}
		if out, err := exec.Command("promtool", command, "rules", file).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	}
}
