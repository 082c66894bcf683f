package page

import (
	"bytes"
	"testing"

	"github.com/tamp/tamp/pkg/store"
)

type ignoreChanges struct{ Discard }

func (ignoreChanges) Delete([]byte) error       { return nil }
func (ignoreChanges) DeleteBucket([]byte) error { return nil }

// FuzzDiff compares a file's newest state with one that starts at any page.
func FuzzDiff(f *testing.F) {
	raw, branch := sample(f)
	for root := range branch + 3 {
		f.Add(raw, uint8(root))
	}
	f.Fuzz(func(t *testing.T, raw []byte, root uint8) {
		meta, err := ReadMeta(bytes.NewReader(raw), int64(len(raw)))
		if err != nil {
			return
		}
		later := Tree{Meta: meta, data: raw[:meta.Size():meta.Size()]}
		earlier := later
		earlier.Root = ID(root)
		for _, pair := range [][2]*Tree{{&earlier, &later}, {&later, &earlier}} {
			if code := store.CodeOf(Diff(t.Context(), pair[0], pair[1], ignoreChanges{})); code != "" && code != store.CodeDamaged {
				t.Fatalf("got %s", code)
			}
		}
	})
}
