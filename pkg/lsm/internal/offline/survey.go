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
	// unflushed is the size of the writes that are only in logs, and flushRoom the most that
	// their tables take.
	unflushed, flushRoom int64
	// obsolete is the size of all that is gone once Pebble has opened the store.
	obsolete int64
	// obsoleteFiles can be deleted before that, as can the staged work. Together that frees
	// releasable bytes.
	obsoleteFiles []pebbledir.File
	releasable    int64
}

// takeInventory lists the store's tables, logs and obsolete files. It fails if tamp could
// not reproduce a table.
func (s *storeHandle) takeInventory(db DB, d *Disk) (inventory, error) {
	tables, err := db.Tables()
	if err != nil {
		return inventory{}, err
	}
	if err := checkTables(tables, s.driver.NoZstd); err != nil {
		return inventory{}, err
	}
	logs := map[string]pebbledir.Log{}
	for _, path := range d.replayedLogs() {
		if logs[path], err = pebbledir.ReadLog(d.ctx, path, nil); err != nil {
			return inventory{}, err
		}
	}
	return s.inventoryOf(tables, logs), checkFilters(db, tables)
}

// inventoryOf returns the inventory of a store with the given tables and unflushed logs,
// which are keyed by their paths.
func (s *storeHandle) inventoryOf(tables []compactor.Table, logs map[string]pebbledir.Log) inventory {
	found := inventory{tables: tables, releasable: s.stagedSpace()}
	used, replayed, logsIngest := map[string]int64{}, map[string]bool{}, false
	for path, log := range logs {
		found.logs = append(found.logs, path)
		found.unflushed += log.Used
		// A table adds a sequence number to each write, and an entry in its filter.
		found.flushRoom += compactor.WithMargin(log.Used) + 10*log.Writes
		used[filepath.Base(path)] = log.Used
		replayed[filepath.Base(path)] = true
		logsIngest = logsIngest || log.MayIngest
	}
	live := make(map[uint64]bool, len(found.tables))
	for _, t := range found.tables {
		live[t.File] = true
	}
	for _, f := range s.files {
		obsolete := s.isObsolete(f, replayed, live, logsIngest)
		if obsolete {
			found.obsoleteFiles = append(found.obsoleteFiles, f)
		}
		switch {
		case f.Linked: // removing it would free nothing
		case obsolete:
			found.releasable += f.Allocated
			if f.Kind != pebbledir.ManifestFile { // Pebble keeps an old one of those
				found.obsolete += f.Size
			}
		case replayed[f.Name]:
			found.obsolete += f.Size - used[f.Name]
		}
	}
	return found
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
