//go:build unix

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
)

func TestALocalTimeoutOffersNoRetryByID(t *testing.T) {
	t.Parallel()
	p := tamp.run(t, 1, "compact", slowRate, "--timeout=1ms", bloatedStore(t, demo.Pebble, t.TempDir(), "db"))
	p.awaitOutput(`the timeout of 1ms passed`)
	equal(t, "offers --retry", strings.Contains(p.stderr.String(), "--retry"), false)
}

func TestALocalFailureIsLoggedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	for flag, logged := range map[string]bool{"--verify": false, "--log-level=error": true} {
		p := tamp.start(t, "compact", slowRate, flag, bloatedStore(t, demo.Pebble, t.TempDir(), "db"))
		p.awaitOutput(`db: compact`)
		testutil.Must(t, syscall.Kill(p.child(), syscall.SIGKILL))
		equal(t, "logged with "+flag, strings.Contains(p.awaitExit(1).stderr.String(), "level=ERROR"), logged)
	}
}
