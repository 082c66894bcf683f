package pebbledir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

// WAL says where a store's logs are. Its paths are absolute and free of links.
type WAL struct {
	// Primary is empty for the store's own directory, and Failover where there
	// is no second place to look.
	Primary, Failover string
	home              string
}

// Dirs lists the log directories other than the store's own.
func (w WAL) Dirs() []string {
	return slices.DeleteFunc([]string{w.Primary, w.Failover}, func(dir string) bool { return dir == "" || dir == w.home })
}

// searched lists every directory in which Pebble looks for logs.
func (w WAL) searched() []string { return []string{cmp.Or(w.Primary, w.home), w.Failover} }

// FindWAL locates the store's logs. It fails unless it is sure that they are this
// store's, since opening a store without them drops its newest writes, and with
// another's takes those in.
func (d Dir) FindWAL() (WAL, error) {
	home, err := disk.RealPath(d.Path)
	if err != nil {
		return WAL{}, err
	}
	if d.Options.Get("Options", "wal_dir") == "" && d.Options.Get("WAL Failover", "secondary_dir") == "" {
		return WAL{home: home}, nil
	}
	wal, errLocate := d.locateWAL(home)
	manifest, err := readManifestState(d.ManifestPath())
	if err != nil {
		return WAL{}, cmp.Or(errLocate, err)
	}
	// A checkpoint is named as one, whatever has become of its original's directory.
	if err := cmp.Or(d.checkNoCheckpoint(home, manifest), errLocate); err != nil {
		return WAL{}, err
	}
	if err := d.checkLogsAreOwn(wal, manifest); err != nil {
		return WAL{}, err
	}
	return wal, nil
}

// locateWAL finds the directories that the options name.
func (d Dir) locateWAL(home string) (WAL, error) {
	primary, err := d.findLogDir(home, d.Options.Get("Options", "wal_dir"), WALFile)
	if err != nil {
		return WAL{}, err
	}
	failover, err := d.findLogDir(home, d.Options.Get("WAL Failover", "secondary_dir"), WALFile, FailoverMarker)
	if failover == cmp.Or(primary, home) {
		failover = ""
	}
	if primary == home {
		primary = ""
	}
	return WAL{Primary: primary, Failover: failover, home: home}, err
}

// findLogDir returns the directory that a setting names, or the empty string for an empty
// setting. The directory must hold a file of one of the given kinds, because a mount point
// without its disk is a directory too. It fails if the directory may be another store's.
func (d Dir) findLogDir(home, setting string, kinds ...Kind) (string, error) {
	if setting == "" {
		return "", nil
	}
	const wayOut = "have the owner open the store once with an absolute WAL directory of its own"
	relative := !filepath.IsAbs(setting) && !strings.HasPrefix(setting, storePathVariable)
	found, err := logDirsAmong(d.candidates(home, setting), kinds)
	switch {
	case err != nil:
		return "", err
	case len(found) == 0 && relative:
		return "", store.Errorf(store.CodeNotFound, "its relative WAL directory %q is not at or above the store, or holds no log, "+
			"and the newest writes may be only there; mount or restore it, or %s", setting, wayOut)
	case len(found) == 0:
		return "", store.Errorf(store.CodeNotFound, "its WAL directory %q is missing or holds no log, and the newest writes "+
			"may be only there; mount or restore it", setting)
	case len(found) > 1:
		return "", store.Errorf(store.CodeUnsupported, "its relative WAL directory %q could be %q or %q; %s", setting, found[0], found[1], wayOut)
	case found[0] == home || filepath.Dir(found[0]) == home:
		return found[0], nil
	}
	for _, dir := range []string{found[0], filepath.Dir(found[0])} {
		if files, _ := List(dir); has(files, ManifestFile) && has(files, OptionsFile) {
			return "", store.Errorf(store.CodeUnsupported, "its WAL directory %q lies in another store, %q, of which this one "+
				"may be a copy; %s", setting, dir, wayOut)
		}
	}
	if relative {
		if other := otherStoreWithSetting(home, setting); other != "" {
			return "", store.Errorf(store.CodeUnsupported, "the store %q names the same relative WAL directory %q, so %q may be either's; %s",
				other, setting, found[0], wayOut)
		}
	}
	return found[0], nil
}

// otherStoreWithSetting returns the path of a store beside home whose options hold the
// same setting, or the empty string.
func otherStoreWithSetting(home, setting string) string {
	const mostNeighbours = 1000
	entries, _ := os.ReadDir(filepath.Dir(home))
	for _, entry := range entries[:min(len(entries), mostNeighbours)] {
		path := filepath.Join(filepath.Dir(home), entry.Name())
		if !entry.IsDir() || path == home {
			continue
		}
		if other, err := Identify(path); err == nil &&
			(other.Options.Get("Options", "wal_dir") == setting || other.Options.Get("WAL Failover", "secondary_dir") == setting) {
			return path
		}
	}
	return ""
}

// storePathVariable stands for the store's own directory at the start of a setting.
const storePathVariable = "{store_path}"

// candidates lists the directories that a setting may mean. A relative path starts from
// the owner's working directory, which is not recorded but is usually above the store.
// tamp's own working directory is not tried, since it may be another node's.
func (d Dir) candidates(home, setting string) []string {
	if rest, ok := strings.CutPrefix(setting, storePathVariable); ok {
		return []string{home + rest}
	}
	if filepath.IsAbs(setting) {
		return []string{setting}
	}
	starts := []string{home}
	if given, err := filepath.Abs(d.Path); err == nil {
		starts = append(starts, given)
	}
	var paths []string
	for _, dir := range starts {
		for last := ""; dir != last; last, dir = dir, filepath.Dir(dir) {
			paths = append(paths, filepath.Join(dir, setting))
		}
	}
	return paths
}

// logDirsAmong returns the distinct directories among paths that hold a file of one of the
// kinds.
func logDirsAmong(paths []string, kinds []Kind) ([]string, error) {
	var found []string
	for _, path := range paths {
		files, err := List(path)
		if errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		if err != nil || !slices.ContainsFunc(kinds, func(kind Kind) bool { return has(files, kind) }) {
			continue
		}
		if path, err = disk.RealPath(path); err != nil {
			return nil, err
		}
		if !slices.Contains(found, path) {
			found = append(found, path)
		}
	}
	return found, nil
}
