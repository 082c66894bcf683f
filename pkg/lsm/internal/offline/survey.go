package offline

import (
	"path/filepath"

	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/lsm/internal/compactor"
)

// inventory lists what a store holds, as found by opening it read-only.
type inventory struct {
	tables []compactor.Table
	// logs holds the paths of the logs whose writes are in no table yet.
	logs []string
	// unflushed is the size of the writes that are only in logs. obsolete is the size of
	// what Pebble deletes when it opens the store.
	unflushed, obsolete int64
}

// takeInventory lists the store's tables, logs and obsolete files. It fails if tamp could
// not reproduce a table.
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

// onDisk is a DB whose tables' sizes include the dead parts of their files.
type onDisk struct {
	DB
	files []pebbledir.File
}

func (d onDisk) Tables() ([]compactor.Table, error) {
	tables, err := d.DB.Tables()
	compactor.ShareOutFiles(tables, d.files)
	return tables, err
}
