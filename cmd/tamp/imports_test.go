package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

// TestImportRules keeps the parts apart as docs/architecture.md says, also through
// whatever they import in turn.
func TestImportRules(t *testing.T) {
	t.Parallel()
	const (
		module   = "github.com/tamp/tamp/"
		nats     = "^github.com/nats-io/"
		pebble   = "^github.com/cockroachdb/pebble"
		bbolt    = "^go.etcd.io/bbolt"
		engines  = pebble + "|" + bbolt
		services = "^" + module + "services/"
	)
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	testutil.Must(t, err)
	for from, banned := range map[string]string{
		"^pkg/(store|row|auto)$":                 nats + "|" + engines,
		"^pkg/bolt":                              nats + "|" + pebble,
		"^pkg/lsm":                               nats + "|" + bbolt,
		"^pkg/lsm/lsmv1$":                        pebble + "/v2",
		"^pkg/lsm(/mergetree)?$":                 pebble + "$",
		"^(pkg/(messages|client)|streams)$":      engines + "|" + services,
		"^services/":                             engines + "|" + services + "|nats-server",
		"^internal/console$":                     engines + "|" + services,
		"^internal/(plan|fold|dispatch|policy)$": "/internal/ledger$",
	} {
		matched := false
		for line := range strings.Lines(string(out)) {
			packages := strings.Fields(line)
			if !regexp.MustCompile(from).MatchString(strings.TrimPrefix(packages[0], module)) {
				continue
			}
			matched = true
			forbidden := regexp.MustCompile(banned)
			for _, dependency := range packages[1:] {
				if forbidden.MatchString(dependency) {
					t.Errorf("%s imports %s", packages[0], dependency)
					break
				}
			}
		}
		if !matched {
			t.Errorf("no package matches %s", from)
		}
	}
}
