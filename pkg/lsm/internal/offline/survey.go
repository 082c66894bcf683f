package offline

import (
	"path/filepath"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// inventory is what a read-only opening shows.
type inventory struct {
	tables []compactor.Table
	// logs are the paths of those with writes that are in no table.
	logs []string
	// unflushed is the bytes of the writes that are only in logs, and obsolete
	// those that Pebble deletes on opening.
	unflushed, obsolete int64
}

// inventory lists the tables, and refuses those that tamp does not understand.
func (s *storeHandle) takeInventory(db DB, d *Disk) (found inventory, err error) {
	if found.tables, err = db.Tables(); err != nil {
		return inventory{}, err
	}
	if err := checkTables(found.tables, s.driver.NoZstd); err != nil {
		return inventory{}, err
	}
	used := map[string]int64{}
	found.logs = d.replayedLogs()
	for _, path := range found.logs {
		log, err := pebbledir.ReadLog(path, nil)
		if err != nil {
			return inventory{}, err
		}
		found.unflushed += log.Used
		used[filepath.Base(path)] = log.Used
	}
	live := make(map[uint64]bool, len(found.tables))
	for _, t := range found.tables {
		live[t.File] = true
	}
	for _, f := range s.files {
		if f.Linked { // removing it would free nothing
			continue
		}
		if f.Kind == pebbledir.TempFile || f.Kind == pebbledir.TableFile && !live[f.Number] {
			found.obsolete += f.Size
		}
		if f.Kind == pebbledir.WALFile {
			found.obsolete += f.Size - used[f.Name]
		}
	}
	return found, checkFilters(db, found.tables)
}

// onDisk is a DB whose tables count what their files take.
type onDisk struct {
	DB
	files []pebbledir.File
}

func (d onDisk) Tables() ([]compactor.Table, error) {
	tables, err := d.DB.Tables()
	compactor.ShareOutFiles(tables, d.files)
	return tables, err
}
