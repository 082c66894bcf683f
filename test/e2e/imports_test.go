package e2e

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

const productModule = "github.com/tamp/tamp/"

// layers lists the parts of the product, from the lowest to the highest. A part is a
// directory with all that is under it. It may import its own packages and the parts
// of lower layers, but not the other parts of its own layer.
var layers = [][]string{
	{"internal/base", "pkg/store"},
	{"pkg/row", "pkg/internal"},
	{"internal/format"},
	{"pkg/bolt", "pkg/lsm", "pkg/auto", "pkg/messages"},
	{"internal/jetstream", "internal/blob"},
	{"streams", "internal/operation"},
	{"internal/cluster"},
	{"services/planner", "services/executor", "services/tracker", "pkg/client"},
	{"internal/tablehost", "internal/external", "services"},
	{"internal/app"},
	{"cmd", "examples", "deploy"},
}

// partOf finds the part that a package of the product belongs to, and its layer.
func partOf(path string) (part string, layer int, found bool) {
	for layer, parts := range layers {
		for _, part := range parts {
			if path == part || strings.HasPrefix(path, part+"/") {
				return part, layer, true
			}
		}
	}
	return "", 0, false
}

// listPackages maps each package of the product to the packages in the given field
// of `go list`. The product's own paths lack the module's prefix. Tests are left out.
func listPackages(t *testing.T, field string) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	list.Dir = "../.."
	out := testutil.Value(list.Output())(t)
	packages := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), productModule, "")) {
		paths := strings.Fields(line)
		packages[paths[0]] = paths[1:]
	}
	return packages
}

func TestEveryPackageImportsOnlyLowerLayers(t *testing.T) {
	t.Parallel()
	packages := listPackages(t, "Imports")
	for path, imports := range packages {
		part, layer, found := partOf(path)
		if !found {
			t.Errorf("%s has no place; move it into one of the parts, or add its part to layers", path)
			continue
		}
		if strings.HasSuffix(path, "test") { // Like tests themselves, their helpers may import anything.
			continue
		}
		for _, imported := range imports {
			if _, own := packages[imported]; !own {
				continue
			}
			importedPart, importedLayer, _ := partOf(imported)
			if importedPart != part && importedLayer >= layer {
				t.Errorf("%s imports %s; want only packages of %s and of lower layers", path, imported, part)
			}
		}
	}
}

// TestPackagesLinkOnlyTheLibrariesThatTheyNeed also follows indirect imports, so that
// a service which embeds one engine gets neither NATS nor the other engine.
func TestPackagesLinkOnlyTheLibrariesThatTheyNeed(t *testing.T) {
	t.Parallel()
	const (
		nats    = "^github.com/nats-io/"
		pebble  = "^github.com/cockroachdb/pebble"
		bbolt   = "^go.etcd.io/bbolt"
		engines = pebble + "|" + bbolt
	)
	packages := listPackages(t, "Deps")
	for importer, banned := range map[string]string{
		"^pkg/(store|row|auto)$|^internal/base/": nats + "|" + engines,
		"^pkg/bolt":                              nats + "|" + pebble,
		"^pkg/lsm":                               nats + "|" + bbolt,
		"^pkg/lsm/lsmv1$":                        pebble + "/v2",
		"^pkg/lsm(/mergetree)?$":                 pebble + "$",
		"^(pkg/(messages|client)|streams)$":      engines + "|nats-server",
		"^services/|^internal/cluster/":          engines + "|nats-server",
		"^internal/app/console$":                 engines + "|^services/",
		"^internal/operation/":                   "^internal/(jetstream|blob)",
		"^(pkg|services)/|^streams$":             "^go.etcd.io/etcd/",
		"^internal/external":                     nats,
	} {
		applies := regexp.MustCompile(importer)
		isBanned := regexp.MustCompile(banned)
		matched := false
		for path, dependencies := range packages {
			if !applies.MatchString(path) {
				continue
			}
			matched = true
			if i := slices.IndexFunc(dependencies, isBanned.MatchString); i >= 0 {
				t.Errorf("%s links %s; want nothing that matches %s", path, dependencies[i], banned)
			}
		}
		if !matched {
			t.Errorf("no package matches %s; want every rule to apply to one", importer)
		}
	}
}
