package pebbledir

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

// A copy of a store names the same WAL directory as its original, and a log does
// not say which store wrote it. The checks in this file tell the two apart by
// file numbers and by the times at which files were created.

// failoverDelay is how long after opening a store with a failover directory Pebble
// may create its first log, which it does in the background.
const failoverDelay = 5 * time.Second

// checkNoCheckpoint refuses a store that has unflushed logs in its own directory,
// although its options put them elsewhere. DB.Checkpoint leaves a store like that.
// What it holds then depends on the options with which it is restored.
func (d Dir) checkNoCheckpoint(home string, manifest manifestState) error {
	setting := d.Options.Get("Options", "wal_dir")
	namesHome := func(setting string) bool {
		dirs, _ := logDirsAmong(d.candidates(home, setting), []Kind{WALFile})
		return setting != "" && slices.Contains(dirs, home)
	}
	if setting == "" || namesHome(setting) || namesHome(d.Options.Get("WAL Failover", "secondary_dir")) {
		return nil
	}
	logs, err := unflushedLogs(manifest, home)
	if err != nil || len(logs) == 0 {
		return err
	}
	return store.Errorf(store.CodeUnsupported, "this is a checkpoint: it holds logs of its own, while its options name the WAL "+
		"directory %q of the store that it was taken from; to compact it, restore it and have its owner open it once", setting)
}

// checkLogsAreOwn fails unless the unflushed logs outside the store's directory can
// be shown to be this store's, and not those of a store that it is a copy of.
func (d Dir) checkLogsAreOwn(wal WAL, manifest manifestState) error {
	outside := slices.DeleteFunc(wal.Dirs(), func(dir string) bool { return filepath.Dir(dir) == wal.home })
	logs, err := unflushedLogs(manifest, outside...)
	if err != nil || len(logs) == 0 {
		return err
	}
	refuse := func(why string) error {
		return store.Errorf(store.CodeUnsupported, "the logs in its WAL directory %q may be another store's, of which this one is "+
			"a copy: %s; leave a backup as it is, and if this is the store in use, have its owner open and close it once",
			filepath.Dir(logs[0].Name), why)
	}
	all, err := unflushedLogs(manifest, wal.searched()...)
	if err != nil {
		return err
	}
	// The oldest unflushed log is either the one that the MANIFEST names, or one
	// that Pebble made on opening, just before the OPTIONS file.
	if len(all) > 0 && all[0].Number != manifest.oldestLog && all[0].Number > Classify(d.optionsFile).Number {
		return refuse("the log that this store wrote last is gone")
	}
	if !slices.ContainsFunc(logs, holdsWrites) {
		return nil
	}
	times, known := d.readTimes(all)
	if wal.Failover != "" {
		times.storeChanged = times.storeChanged.Add(failoverDelay)
	}
	switch {
	case !known:
		return refuse("the file system does not record when files were created")
	case times.logsChanged.Before(times.storeCreated) && times.logsChanged.Before(times.logsCreated):
		return nil // the logs were copied too, with their times kept, and not written to since
	case times.logsCreated.Before(times.storeCreated):
		// Even logs that are unchanged since then may be ahead: this can be a copy of an older backup.
		return refuse("they are older than this store's files")
	case times.logsCreated.After(times.storeChanged):
		return refuse("they were begun after this store was last open")
	}
	return nil
}

// holdsWrites reports whether a log holds any write. A log that cannot be read is assumed
// to.
func holdsWrites(log File) bool {
	// The first write settles it, so the rest of a long log is not read.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	content, err := ReadLog(ctx, log.Name, func(Write) { stop() })
	return err != nil || content.Used > 0
}

// fileTimes are the times that show which store a set of logs belongs to. In the
// store that wrote them, the first log was created between storeCreated and
// storeChanged.
type fileTimes struct {
	// storeCreated is when the store was first opened in its directory, or copied there.
	storeCreated time.Time
	// storeChanged is the last write to the MANIFEST or the OPTIONS file.
	storeChanged time.Time
	// logsCreated is the earliest creation of a log, and logsChanged the last write to any.
	logsCreated, logsChanged time.Time
}

// readTimes reads the times of the store's files and of logs. known is false if the time
// at which one of them was created cannot be read.
func (d Dir) readTimes(logs []File) (times fileTimes, known bool) {
	known = true
	read := func(path string) (created, changed time.Time) {
		created, recorded := disk.Created(path)
		info, err := os.Stat(path)
		if err != nil || !recorded {
			known = false
			return created, changed
		}
		return created, info.ModTime()
	}
	dirCreated, _ := read(d.Path)
	_, optionsChanged := read(filepath.Join(d.Path, d.optionsFile))
	manifestCreated, manifestChanged := read(d.ManifestPath())
	lockCreated, hasLock := disk.Created(filepath.Join(d.Path, "LOCK"))

	times.storeChanged = later(optionsChanged, manifestChanged)
	times.storeCreated = dirCreated
	if hasLock {
		times.storeCreated = later(times.storeCreated, lockCreated)
	}
	// A running owner starts new MANIFEST files, so the MANIFEST's age counts only
	// in a copy. An owner always makes a LOCK, and only a copy with its times kept
	// can have been changed before it was created.
	if !hasLock || manifestChanged.Before(manifestCreated) {
		times.storeCreated = later(times.storeCreated, manifestCreated)
	}
	for i, log := range logs {
		created, changed := read(log.Name)
		if i == 0 || created.Before(times.logsCreated) {
			times.logsCreated = created
		}
		times.logsChanged = later(times.logsChanged, changed)
	}
	return times, known
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
