package online

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// Files is the file system that a database is on.
type Files interface {
	List(dir string) ([]string, error)
	Size(dir, name string) (int64, error)
	// Free is unlimited where the file system cannot tell.
	Free(dir string) (int64, error)
	// TryTable writes and removes a file such as a flush would.
	TryTable(dir string) error
	// LogsApart reports whether the WAL has a directory setting of its own.
	LogsApart() bool
}

// TrialTable is the name of the file that Files.TryTable writes. Pebble ignores it,
// because the name has no number.
const TrialTable = "tamp-trial.sst"

// Try is the part of Files.TryTable that both versions share.
func Try(file interface {
	io.WriteCloser
	Sync() error
}, remove func() error) error {
	_, err := file.Write(make([]byte, 64<<10))
	return errors.Join(err, file.Sync(), file.Close(), remove())
}

// usage holds the size of a database's own files.
type usage struct {
	size int64
	// files lists the files in the database's directory.
	files []pebbledir.File
}

// measure sums the sizes of the database's files, including logs in a separate directory.
func measure(db DB) (used usage, err error) {
	dir := db.Dir()
	fileSystem := db.Files()
	if used.files, err = list(fileSystem, dir); err != nil {
		return usage{}, err
	}
	for _, f := range used.files {
		if f.Kind != pebbledir.WALFile || !fileSystem.LogsApart() {
			used.size += f.Size
		}
	}
	if fileSystem.LogsApart() {
		used.size += db.Stats().Logs
	}
	return used, nil
}

// list returns Pebble's own files in dir. It leaves out any that are deleted meanwhile.
func list(fileSystem Files, dir string) ([]pebbledir.File, error) {
	names, err := fileSystem.List(dir)
	if err != nil {
		return nil, err
	}
	var files []pebbledir.File
	for _, name := range names {
		file := pebbledir.Classify(name)
		if !file.Own() {
			continue
		}
		file.Size, err = fileSystem.Size(dir, name)
		switch {
		case err == nil:
			file.Linked = disk.Linked(filepath.Join(dir, name))
			files = append(files, file)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return files, nil
}

// measureSettled measures the database after waiting briefly for Pebble to delete the
// tables that the job has replaced. What remains of those counts as pinned: an iterator
// holds it, or the owner paces deletions.
func measureSettled(ctx context.Context, db DB) (used usage, pinned int64, err error) {
	const deletionTimeout = 2 * time.Second
	for start := time.Now(); ; {
		// Listed first, so that a table made in between is not taken for a dead one.
		tables, err := db.Outline()
		if err != nil {
			return usage{}, 0, err
		}
		if used, err = measure(db); err != nil {
			return usage{}, 0, err
		}
		stats := db.Stats()
		dead := replaced(used.files, tables)
		if dead == 0 {
			return used, stats.Zombies, nil
		}
		// Pebble holds files in passing too: to load their statistics, or to compact.
		if time.Since(start) > deletionTimeout/5 && (dead <= stats.Zombies || stats.Compactions > 0) {
			return used, stats.Zombies, nil
		}
		if time.Since(start) > deletionTimeout {
			return used, dead, nil
		}
		if err := wait.Sleep(ctx, 2*time.Millisecond+time.Since(start)/4); err != nil {
			return usage{}, 0, err
		}
	}
}

// replaced returns the size of the table files that are not live.
func replaced(files []pebbledir.File, tables []compactor.Table) (size int64) {
	live := make(map[uint64]bool, len(tables))
	for _, t := range tables {
		live[t.File] = true
	}
	for _, f := range files {
		if f.Kind == pebbledir.TableFile && !live[f.Number] {
			size += f.Size
		}
	}
	return size
}

// reserve returns the space to keep free for the owner's next log and flush. Pebble ends
// the process when it cannot write its log.
func reserve(stats Stats) int64 { return stats.MemTableSize + 1<<20 }
