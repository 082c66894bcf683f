package pebbledir_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

const options = "[Version]\r\n  pebble_version=0.1\r\n"

// directory makes files from "name" or "name=content".
func directory(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestIdentifyReadsTheFormat(t *testing.T) {
	base := []string{"OPTIONS-000003=" + options, "MANIFEST-000001", "CURRENT=MANIFEST-000001\n"}
	const manifest = "marker.manifest.000001.MANIFEST-000001"
	for format, markers := range map[int][]string{
		1:  nil,
		12: {manifest, "marker.format-version.000011.012"},
		13: {manifest, "marker.format-version.000011.012", "marker.format-version.000012.013"},
	} {
		dir, err := pebbledir.Identify(directory(t, append(markers, base...)...))
		if err != nil || dir.Format != format || dir.NeedsV1() != (format < 13) {
			t.Errorf("format %d: got %+v, %v", format, dir, err)
		}
	}
}

func TestIdentifySaysWhatElseItFound(t *testing.T) {
	pebble := "OPTIONS-000003=" + options
	for _, c := range []struct {
		files []string
		is    error
		words string
	}{
		{nil, pebbledir.ErrNoStore, "empty"},
		{[]string{"LOCK", "LOG", "2024.log", "CURRENT"}, pebbledir.ErrNoStore, "no store"},
		{[]string{"CURRENT", "MANIFEST-000002", "LOG"}, store.CodeUnsupported, "a LevelDB store"},
		{[]string{"CURRENT", "MANIFEST-000002"}, store.CodeUnsupported, "LevelDB"},
		{[]string{"MANIFEST-000002", "OPTIONS-000005=[Version]\nrocksdb_version=9"}, store.CodeUnsupported, "RocksDB"},
		{[]string{pebble, "MANIFEST-000002", "000004.ldb"}, store.CodeUnsupported, "mixes LevelDB"},
		{[]string{pebble, "marker.format-version.000020.025"}, store.CodeUnsupported, "format 25 is newer"},
		{[]string{pebble, "marker.format-version.000020.x"}, store.CodeDamaged, "names no format"},
		{[]string{pebble, "CURRENT=MANIFEST-000009"}, store.CodeDamaged, "MANIFEST-000009 file is missing"},
		{[]string{pebble + "[Options]\nformat_major_version=16"}, store.CodeDamaged, "marker.format-version"},
		{[]string{"marker.format-version.000012.013"}, store.CodeDamaged, "OPTIONS"},
	} {
		_, err := pebbledir.Identify(directory(t, c.files...))
		if !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.words) ||
			errors.Is(err, pebbledir.ErrNoStore) != errors.Is(c.is, pebbledir.ErrNoStore) {
			t.Errorf("%q: got %v, want %v with %q", c.files, err, c.is, c.words)
		}
	}
	if _, err := pebbledir.Identify(filepath.Join(t.TempDir(), "missing")); store.CodeOf(err) != store.CodeNotFound {
		t.Errorf("a missing path gave %v", err)
	}
}

func TestAmbiguousRelativeWALIsRefused(t *testing.T) {
	root := t.TempDir()
	for _, path := range []string{"wal", "node/wal", "node/db"} {
		if err := os.CopyFS(filepath.Join(root, path), os.DirFS(directory(t, "000002.log"))); err != nil {
			t.Fatal(err)
		}
	}
	dir := pebbledir.Dir{Path: filepath.Join(root, "node/db"), Options: pebbledir.ParseOptions("[Options]\nwal_dir=wal")}
	if _, err := dir.FindWAL(); !errors.Is(err, store.CodeUnsupported) {
		t.Errorf("got %v", err)
	}
}
