package pebbledir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tamp/tamp/internal/base/disk"
)

// Kind is what a file is, going by its name.
type Kind int

// The kinds of file. Those from TableFile on are Pebble's own.
const (
	OtherFile Kind = iota
	LevelDBTable
	RocksDBIdentity
	InfoLog
	TableFile
	BlobFile
	WALFile
	ManifestFile
	OptionsFile
	CurrentFile
	LockFile
	TempFile
	FormatMarker
	ManifestMarker
	RemoteCatalog
	FailoverMarker
)

var names = []struct {
	kind    Kind
	pattern *regexp.Regexp
}{
	{TableFile, regexp.MustCompile(`^(\d+)\.sst$`)},
	{BlobFile, regexp.MustCompile(`^(\d+)\.blob$`)},
	{WALFile, regexp.MustCompile(`^(\d+)(?:-\d+)?\.log$`)},
	{ManifestFile, regexp.MustCompile(`^MANIFEST-(\d+)$`)},
	{OptionsFile, regexp.MustCompile(`^OPTIONS-(\d+)$`)},
	{CurrentFile, regexp.MustCompile(`^CURRENT()$`)},
	{LockFile, regexp.MustCompile(`^LOCK()$`)},
	{TempFile, regexp.MustCompile(`^(?:temporary|CURRENT)\.(\d+)\.dbtmp$`)},
	{FormatMarker, regexp.MustCompile(`^marker\.format-version\.(\d+)\.`)},
	{ManifestMarker, regexp.MustCompile(`^marker\.manifest\.(\d+)\.`)},
	{RemoteCatalog, regexp.MustCompile(`^(?:REMOTE-OBJ-CATALOG-|marker\.remote-obj-catalog\.)(\d+)`)},
	{FailoverMarker, regexp.MustCompile(`^failover_source()$`)},
	{LevelDBTable, regexp.MustCompile(`^(\d+)\.ldb$`)},
	{RocksDBIdentity, regexp.MustCompile(`^IDENTITY()$`)},
	{InfoLog, regexp.MustCompile(`^LOG()$`)},
}

// File is one entry of a store's directory or of its WAL directory.
type File struct {
	Name   string
	Kind   Kind
	Number uint64
	// Size is the file's length, and Allocated the disk space that it takes. Pebble reserves
	// space past the end of a log.
	Size, Allocated int64
	// Linked is set when removing the file would free no space, because it has
	// another hard link, as in a checkpoint, or is a symbolic link.
	Linked bool
}

// Own reports whether the file is Pebble's.
func (f File) Own() bool { return f.Kind >= TableFile }

// Classify reads a file's kind and number from its name.
func Classify(name string) File {
	// Nearly all files are tables, and a pattern is much slower than this.
	if digits, isTable := strings.CutSuffix(name, ".sst"); isTable {
		if number, err := strconv.ParseUint(digits, 10, 64); err == nil {
			return File{Name: name, Kind: TableFile, Number: number}
		}
	}
	for _, known := range names {
		if match := known.pattern.FindStringSubmatch(name); match != nil {
			number, _ := strconv.ParseUint(match[1], 10, 64)
			return File{Name: name, Kind: known.kind, Number: number}
		}
	}
	return File{Name: name}
}

// List classifies the entries of dir. Anything but a regular file, or a link to
// one, is an OtherFile, and only files with a known name have a Size.
func List(dir string) ([]File, error) { return list(dir, true) }

// listWithoutTableSizes is List for a caller that needs only the names of the tables. It saves a
// system call for each.
func listWithoutTableSizes(dir string) ([]File, error) { return list(dir, false) }

func list(dir string, tableSizes bool) ([]File, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	files := make([]File, 0, len(entries))
	for _, entry := range entries {
		file := Classify(entry.Name())
		nameIsEnough := !tableSizes && file.Kind == TableFile && entry.Type().IsRegular()
		if file.Kind != OtherFile && !nameIsEnough {
			switch info, err := os.Stat(filepath.Join(dir, file.Name)); {
			case errors.Is(err, fs.ErrNotExist): // a running owner has just removed it
				continue
			case err != nil:
				return nil, err
			case info.Mode().IsRegular():
				file.Size = info.Size()
				file.Allocated = disk.Allocated(info)
				file.Linked = entry.Type()&fs.ModeSymlink != 0 || disk.HardLinks(info) > 1
			default:
				file.Kind = OtherFile
			}
		}
		files = append(files, file)
	}
	return files, nil
}

// RemovedButLinked sums the sizes of the linked files that were in the listing
// before and are not in the listing after. Their space has not been freed.
func RemovedButLinked(before, after []File) (size int64) {
	remaining := make(map[string]bool, len(after))
	for _, file := range after {
		remaining[file.Name] = true
	}
	for _, file := range before {
		if file.Linked && !remaining[file.Name] {
			size += file.Size
		}
	}
	return size
}

// Size sums the lengths of Pebble's own files, those in walDirs included.
func (d Dir) Size(walDirs []string) (int64, error) {
	files, err := List(d.Path)
	if err != nil {
		return 0, err
	}
	return SizeOf(files, walDirs)
}

// SizeOf is Dir.Size for a store whose directory has been listed.
func SizeOf(files []File, walDirs []string) (size int64, err error) {
	for _, file := range files {
		if file.Own() {
			size += file.Size
		}
	}
	for _, dir := range walDirs {
		logs, err := List(dir)
		if err != nil {
			return 0, err
		}
		for _, file := range logs {
			if file.Kind == WALFile {
				size += file.Size
			}
		}
	}
	return size, nil
}

// OtherSize sums the lengths of all files under the store's directory that Size
// leaves out. It follows no links, and passes over what it may not read.
func (d Dir) OtherSize(walDirs []string) (int64, error) {
	root, err := disk.RealPath(d.Path)
	if err != nil {
		return 0, err
	}
	var size int64
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // other programs' files are no reason to fail
		}
		file := Classify(entry.Name())
		parent := filepath.Dir(path)
		if file.Own() && parent == root || file.Kind == WALFile && slices.Contains(walDirs, parent) {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		return nil
	})
	return size, err
}

// has reports whether files includes one of the given kind.
func has(files []File, kind Kind) bool { return newest(files, kind) != "" }

// newest returns the name of the highest-numbered file of a kind, or the empty string.
func newest(files []File, kind Kind) string {
	var best File
	for _, file := range files {
		if file.Kind == kind && file.Number >= best.Number {
			best = file
		}
	}
	return best.Name
}

// markerValue returns the VALUE in the name of one of Pebble's marker files,
// marker.NAME.NUMBER.VALUE.
func markerValue(name string) string {
	parts := strings.SplitN(name, ".", 4)
	return parts[len(parts)-1]
}
