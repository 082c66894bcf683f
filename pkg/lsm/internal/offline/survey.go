package offline

import (
	"path/filepath"

	"github.com/tamp/tamp/internal/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/engine"
	"github.com/tamp/tamp/pkg/store"
)

// survey is what a read-only opening shows.
type survey struct {
	tables []engine.Table
	// unflushed is the bytes of the writes that are only in logs, and obsolete
	// those that Pebble deletes on opening.
	unflushed, obsolete int64
}

// survey lists the tables, and refuses those that tamp does not understand.
func (s *session) survey(db DB, d *Disk) (found survey, err error) {
	if found.tables, err = db.Tables(); err != nil {
		return survey{}, err
	}
	if err := checkTables(found.tables, s.driver.NoZstd); err != nil {
		return survey{}, err
	}
	used := map[string]int64{}
	for _, path := range d.replayedLogs() {
		log, err := pebbledir.ReadLog(path)
		if err != nil {
			return survey{}, err
		}
		found.unflushed += log.Used
		used[filepath.Base(path)] = log.Used
	}
	live := make(map[uint64]bool, len(found.tables))
	for _, t := range found.tables {
		live[t.File] = true
	}
	for _, f := range s.files {
		if f.Kind == pebbledir.TempFile || f.Kind == pebbledir.TableFile && !live[f.Number] {
			found.obsolete += f.Size
		}
		if f.Kind == pebbledir.WALFile {
			found.obsolete += f.Size - used[f.Name]
		}
	}
	return found, checkFilters(db, found.tables)
}

// shareOutFiles charges virtual tables with the dead parts of the files behind
// them.
func shareOutFiles(tables []engine.Table, files []pebbledir.File) {
	used := map[uint64]int64{}
	for _, t := range tables {
		if t.ID != t.File {
			used[t.File] += t.Size
		}
	}
	dead := map[uint64]float64{}
	for _, f := range files {
		if f.Kind == pebbledir.TableFile && used[f.Number] > 0 {
			dead[f.Number] = float64(f.Size)/float64(used[f.Number]) - 1
		}
	}
	for i, t := range tables {
		if share := dead[t.File]; share >= store.WorthRewriting {
			tables[i].SharedGarbage += int64(float64(t.Size) * share)
			tables[i].Size += int64(float64(t.Size) * share)
		}
	}
}

// onDisk is a DB whose tables count what their files take.
type onDisk struct {
	DB
	files []pebbledir.File
}

func (d onDisk) Tables() ([]engine.Table, error) {
	tables, err := d.DB.Tables()
	shareOutFiles(tables, d.files)
	return tables, err
}
