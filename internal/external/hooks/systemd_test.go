package hooks

import (
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/format/units"
)

// unitSetting gives a setting of a shipped systemd unit, or "" if the unit has none.
func unitSetting(t *testing.T, unit, name string) string {
	t.Helper()
	content, err := os.ReadFile("../../../deploy/systemd/" + unit)
	if err != nil {
		t.Fatal(err)
	}
	match := regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindSubmatch(content)
	if match == nil {
		return ""
	}
	return string(match[1])
}

func TestSystemdWaitsForTheSlowestHooks(t *testing.T) {
	// This leaves a minute for an executor's default drain, and one for closing the stores.
	const otherWork = 2 * time.Minute
	const longest = stopLimit + closeLimit + orphanLimit + defaultReadyTimeout + tryLimit + otherWork
	for _, unit := range []string{"tamp-executor.service", "tamp-compact.service"} {
		timeout, err := units.ParseDuration(unitSetting(t, unit, "TimeoutStopSec"))
		if err != nil || timeout < longest {
			t.Errorf("%s has a TimeoutStopSec of %v (%v), want at least %v", unit, timeout, err, longest)
		}
	}
}

// A Go panic exits with status 2, as a usage error does, so no status may be exempt.
func TestSystemdRestartsACrashedExecutor(t *testing.T) {
	for name, want := range map[string]string{"Restart": "on-failure", "RestartPreventExitStatus": "", "SuccessExitStatus": ""} {
		if got := unitSetting(t, "tamp-executor.service", name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
