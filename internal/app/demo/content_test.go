package demo

import (
	"path/filepath"
	"testing"
)

// The demo's proof is worth nothing unless different content reads differently.
func TestReadTellsContentApart(t *testing.T) {
	for _, kind := range []Kind{Pebble, PebbleV1, Bolt} {
		var got []Content
		for _, records := range []int{40, 40, 41} {
			path := filepath.Join(t.TempDir(), "db")
			if err := Bloat(t.Context(), kind, path, records); err != nil {
				t.Fatal(err)
			}
			content, err := Read(kind, path)
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, content)
		}
		if got[0].Records != 10 || got[0] != got[1] || got[0].SHA256 == got[2].SHA256 {
			t.Errorf("%s: got %+v, want 10 records and a digest that differs only for the third store", kind, got)
		}
	}
}
