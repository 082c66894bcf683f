package staged

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
)

// FuzzLoad wants any plan to be stale, or to yield replacements that a MANIFEST can hold.
func FuzzLoad(f *testing.F) {
	const sample = "../../testdata/formats/staged-1"
	version := testutil.Value(testutil.Value(pebbledir.Identify(sample))(f).ReadVersion())(f)
	plan, _, _ := bytes.Cut(testutil.Value(os.ReadFile(In(sample).path(planName)))(f), []byte("\n"))
	f.Add(plan, true)
	f.Add(plan, false)
	f.Add(bytes.ReplaceAll(plan, []byte(`"points"`), []byte(`"other"`)), true)
	f.Add([]byte("null"), true)
	folder := In(f.TempDir())
	testutil.Must(f, os.Mkdir(folder.dir, 0o700))
	f.Fuzz(func(t *testing.T, content []byte, signed bool) {
		if signed {
			content = fmt.Appendf(nil, "%s\n%x\n", content, sha256.Sum256(content))
		}
		testutil.Must(t, os.WriteFile(folder.path(planName), content, 0o600))
		plan, err := folder.Load()
		if err != nil && (Reason(err) == "" || len(plan.Replacements) > 0) {
			t.Fatalf("got %+v and %v, want no replacements and a reason why they are stale", plan, err)
		}
		next := pebbledir.Version{Tables: map[uint64]pebbledir.Table{}}
		seen := map[uint64]bool{}
		for _, r := range Valid(plan.Replacements, version, func(Replacement) bool { return true }) {
			for _, needed := range r.Needs {
				if !seen[needed] {
					t.Fatalf("table %d is replaced without %d, want it only after all that it needs", r.Table, needed)
				}
			}
			seen[r.Table] = true
			if r.File != nil {
				next.Tables[r.Table] = version.Tables[r.Table].Replacement(r.Table, uint64(r.File.Size), r.File.Points, r.File.RangeKeys)
			}
		}
		if len(next.Manifest()) == 0 {
			t.Fatal("the MANIFEST is empty, want a record")
		}
	})
}
