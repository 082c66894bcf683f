// Package pebbledir recognises a Pebble store from its files. It links no
// Pebble and only reads, because Pebble itself takes other engines' directories
// for its own and ruins them on opening.
//
// It never opens a LOCK file: closing one drops every POSIX lock that this
// process holds on it.
package pebbledir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// The format major versions that tamp's two Pebble libraries cover.
const (
	OldestV2Format = 13
	NewestFormat   = 24
)

// maxTextSize bounds an OPTIONS or CURRENT file. Real ones take a few KiB.
const maxTextSize = 1 << 20

// ErrNoStore means that a directory shows no sign of any store.
var ErrNoStore = errors.New("no store found")

// Dir is a directory that holds a Pebble store.
type Dir struct {
	// Path is the directory as it was given.
	Path string
	// Format is the format major version, from 1 to NewestFormat.
	Format int
	// Options is the newest OPTIONS file.
	Options Options
	// Manifest is the name of the current MANIFEST file.
	Manifest string
	// Remote is set when some tables may live in remote storage.
	Remote bool

	// optionsFile is the name of the file that Options was read from.
	optionsFile string
}

// NeedsV1 reports whether only Pebble v1 opens the store.
func (d Dir) NeedsV1() bool { return d.Format < OldestV2Format }

// Identify says which Pebble store dir holds, or what it holds instead.
//
// A running owner's files can seem damaged while it replaces its MANIFEST or its OPTIONS. So
// Identify reports damage only if two looks find it and the directory has not changed meanwhile.
func Identify(dir string) (Dir, error) {
	const attempts = 50
	var lastChange time.Time
	for range attempts {
		info, err := os.Stat(dir)
		if err != nil {
			return Dir{}, err
		}
		found, err := identifyOnce(dir, info)
		if !errors.Is(err, store.CodeDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
		if after, errAfter := os.Stat(dir); errAfter != nil || after.ModTime().Equal(lastChange) {
			return Dir{}, err
		}
		lastChange = info.ModTime()
		time.Sleep(10 * time.Millisecond) // A directory's time can be that coarse.
	}
	return Dir{}, store.Errorf(store.CodeBusy, "its files kept changing while they were read; try again")
}

func identifyOnce(dir string, info fs.FileInfo) (Dir, error) {
	if !info.IsDir() {
		return Dir{}, store.Errorf(store.CodeUnsupported, "%w: a Pebble store is a directory, and this is a file", ErrNoStore)
	}
	files, err := listWithoutTableSizes(dir)
	if err != nil {
		return Dir{}, err
	}
	found := Dir{Path: dir, Format: 1, Remote: has(files, RemoteCatalog)}
	if name := newest(files, OptionsFile); name != "" {
		text, err := readText(filepath.Join(dir, name))
		if err != nil {
			return Dir{}, err
		}
		found.Options = ParseOptions(text)
		found.optionsFile = name
	}
	if err := whyNotPebble(files, found.Options); err != nil {
		return Dir{}, err
	}
	if marker := newest(files, FormatMarker); marker != "" {
		if found.Format, err = strconv.Atoi(markerValue(marker)); err != nil || found.Format < 1 {
			return Dir{}, damaged("its format marker %q names no format", marker)
		}
	}
	if found.Format > NewestFormat {
		return Dir{}, store.Errorf(store.CodeUnsupported,
			"Pebble format %d is newer than this tamp, which knows formats 1 to %d; upgrade tamp", found.Format, NewestFormat)
	}
	// Pebble writes the marker before it writes the format into OPTIONS.
	if asked := found.Options.Int("Options", "format_major_version"); asked > 1 && !has(files, FormatMarker) {
		return Dir{}, damaged("its options say format %d but its marker.format-version file is missing", asked)
	}
	if found.Manifest, err = currentManifest(dir, files, found.Format); err != nil {
		return Dir{}, err
	}
	return found, nil
}

// whyNotPebble returns an error that says what the directory holds, unless it is certainly
// a Pebble store. That takes an OPTIONS file that Pebble wrote, and no file that only
// another engine writes.
func whyNotPebble(files []File, options Options) error {
	isPebble := options.Get("Version", "pebble_version") != ""
	hasMarker := has(files, FormatMarker) || has(files, ManifestMarker)
	hasManifest := has(files, ManifestFile)
	switch {
	case isPebble && has(files, LevelDBTable):
		return store.Errorf(store.CodeUnsupported, "this directory mixes LevelDB tables (.ldb) with Pebble files; tamp leaves it alone")
	case isPebble:
		return nil
	case options.Get("Version", "rocksdb_version") != "", hasManifest && !hasMarker && has(files, RocksDBIdentity):
		return foreign("RocksDB")
	case hasMarker, hasManifest && has(files, OptionsFile):
		return damaged("it has no readable OPTIONS file, so its comparer and WAL directory are unknown")
	case has(files, LevelDBTable), hasManifest && has(files, InfoLog):
		return foreign("LevelDB")
	case hasManifest && (has(files, CurrentFile) || has(files, TableFile)):
		return store.Errorf(store.CodeUnsupported,
			"this is a LevelDB store, or a Pebble store that has lost its OPTIONS file; tamp leaves it alone")
	case len(files) == 0:
		return store.Errorf(store.CodeUnsupported, "%w: the directory is empty", ErrNoStore)
	}
	return store.Errorf(store.CodeUnsupported, "%w: the directory has no Pebble MANIFEST and OPTIONS files", ErrNoStore)
}

// currentManifest returns the name of the MANIFEST in use. Format 1 keeps that name in the
// CURRENT file, and later formats in the name of a marker file.
func currentManifest(dir string, files []File, format int) (string, error) {
	const firstFormatWithMarker = 2
	name := markerValue(newest(files, ManifestMarker))
	if format < firstFormatWithMarker && has(files, CurrentFile) {
		text, err := readText(filepath.Join(dir, "CURRENT"))
		if err != nil {
			return "", err
		}
		name = strings.TrimSpace(text)
	}
	if !slices.ContainsFunc(files, func(f File) bool { return f.Kind == ManifestFile && f.Name == name }) {
		if Classify(name).Kind == ManifestFile {
			return "", damaged("its %s file is missing", name)
		}
		return "", damaged("nothing names its current MANIFEST file")
	}
	return name, nil
}

// readText reads a file of at most maxTextSize bytes.
func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close() //nolint:errcheck // only read
	text, err := io.ReadAll(io.LimitReader(f, maxTextSize+1))
	if len(text) > maxTextSize {
		return "", damaged("its %s file is larger than 1 MiB", filepath.Base(path))
	}
	return string(text), err
}

// foreign returns the error for a store of an engine that tamp does not compact.
func foreign(engine string) error {
	return store.Errorf(store.CodeUnsupported,
		"this is a %s store, and tamp compacts only Pebble and bbolt; use %[1]s's own tools", engine)
}

// damaged returns the error for a damaged Pebble store.
func damaged(format string, args ...any) error {
	return store.Errorf(store.CodeDamaged, "the Pebble store is damaged: "+format+"; restore it from a backup", args...)
}
