package telemetry

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestATextfileIsBoundedAndWrittenThroughALink(t *testing.T) {
	path := filepath.Join(t.TempDir(), "real.prom")
	link := filepath.Join(t.TempDir(), "link.prom")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(path, link); err != nil {
		t.Skip(err)
	}
	var run Run
	for i := range maxStores + 5 {
		run.Stores = append(run.Stores, StoreSizes{Name: "\xff\n" + strconv.Itoa(i), Size: 3})
	}
	for range 2 { // the second reads the first
		if err := Textfile(link).Write(run); err != nil {
			t.Fatal(err)
		}
	}
	content, err := os.ReadFile(path)
	if text := string(content); err != nil || strings.Count(text, "\ntamp_store_bytes{") != maxStores+1 ||
		!strings.Contains(text, `tamp_store_bytes{file="link.prom",store=""} 15`) || strings.Contains(text, "tamp_reclaimable_bytes") {
		t.Errorf("got %v and this file, want %d sizes, the last of them shared, and no garbage:\n%s", err, maxStores+1, text)
	}
}

func TestAnotherProgramsFileIsNotReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, content := range []string{"node_load1 1\n", "# notes\n", "dear diary\n", "\x00\x00\x00"} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := Textfile(path).Write(Run{})
		if now, _ := os.ReadFile(path); err == nil || string(now) != content {
			t.Errorf("%q became %q with error %v, want it unchanged and an error", content, now, err)
		}
	}
}
