package pebbledir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tamp/tamp/pkg/store"
)

// WAL says where a store's logs are. A path is absolute and free of links, or
// empty for the store's own directory.
type WAL struct {
	Primary, Failover string
}

// Dirs lists the log directories other than the store's own.
func (w WAL) Dirs() []string {
	return slices.DeleteFunc(slices.Compact([]string{w.Primary, w.Failover}), func(dir string) bool { return dir == "" })
}

// FindWAL locates the store's logs. It fails unless it is sure, since opening a
// store without them silently drops its newest writes.
func (d Dir) FindWAL() (wal WAL, err error) {
	if wal.Primary, err = d.findLogDir(d.Options.Get("Options", "wal_dir"), true); err != nil {
		return WAL{}, err
	}
	wal.Failover, err = d.findLogDir(d.Options.Get("WAL Failover", "secondary_dir"), false)
	return wal, err
}

func (d Dir) findLogDir(setting string, needsLogs bool) (string, error) {
	if setting == "" {
		return "", nil
	}
	home, err := realPath(d.Path)
	if err != nil {
		return "", err
	}
	found, err := logDirsAmong(d.candidates(home, setting), needsLogs)
	if err == nil && len(found) == 0 && !strings.HasPrefix(setting, storePathVariable) {
		found, err = logDirsAmong([]string{setting}, needsLogs) // from our working directory
	}
	switch {
	case err != nil:
		return "", err
	case len(found) == 0:
		return "", store.Errorf(store.CodeNotFound, "its WAL directory %q is missing or holds no log, and the newest writes "+
			"may be only there; mount or restore it (for a relative path, run tamp from the owner's working directory)", setting)
	case len(found) > 1:
		return "", store.Errorf(store.CodeUnsupported, "its relative WAL directory %q could be %q or %q; "+
			"have the owner open the store once with an absolute WALDir", setting, found[0], found[1])
	case found[0] == home:
		return "", nil
	}
	for _, dir := range []string{found[0], filepath.Dir(found[0])} {
		if files, _ := List(dir); dir != home && has(files, ManifestFile) && has(files, OptionsFile) {
			return "", store.Errorf(store.CodeUnsupported, "its WAL directory %q lies in another store, %q, of which this one "+
				"may be a copy; have the owner open it once with a WAL directory of its own", setting, dir)
		}
	}
	return found[0], nil
}

const storePathVariable = "{store_path}"

// candidates lists what a setting may mean. A relative path starts from the
// owner's working directory, which is not recorded but is usually above the
// store.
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

func logDirsAmong(paths []string, needsLogs bool) ([]string, error) {
	var found []string
	for _, path := range paths {
		files, err := List(path)
		if errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		if err != nil || needsLogs && !has(files, WALFile) {
			continue
		}
		if path, err = realPath(path); err != nil {
			return nil, err
		}
		if !slices.Contains(found, path) {
			found = append(found, path)
		}
	}
	return found, nil
}
