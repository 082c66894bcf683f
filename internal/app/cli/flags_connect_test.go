package cli

import (
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

func TestHelpListsTheConnectionFlagsApart(t *testing.T) {
	for _, command := range []string{"compact", "get", "policy set", "table scan", "serve executor"} {
		var out strings.Builder
		root := newRootCommand(newApp(&out, &out))
		root.SetArgs(strings.Fields(command + " --help"))
		testutil.Must(t, root.Execute())
		own, connection, _ := strings.Cut(out.String(), "\nConnection Flags:\n")
		if strings.Contains(own, "--tlsca") || strings.Count(connection, "\n") != 12 || !strings.Contains(connection, "--server URL") {
			t.Errorf("%s: got\n%swant the 12 connection flags only under their own heading", command, &out)
		}
	}
}
