package output_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/internal/output"
	"github.com/tamp/tamp/pkg/store"
)

// What a killed run has left may be all that a user still has of a store.
func TestTheDraftOfAnOutputIsRefusedAsItsSource(t *testing.T) {
	path := filepath.Join(t.TempDir(), "output")
	target := testutil.Value(output.Check(path, t.TempDir()))(t)
	draft := testutil.Value(target.Begin())(t)
	defer func() { testutil.Must(t, draft.Close()) }()
	testutil.Must(t, os.Mkdir(draft.Path, 0o700))
	t.Chdir(draft.Path)
	for _, source := range []string{draft.Path, "."} {
		if _, err := output.Check(path, source); store.CodeOf(err) != store.CodeInvalid {
			t.Errorf("with the source %s: got %v, want a refusal", source, err)
		}
	}
}
