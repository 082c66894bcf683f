package tablehost

import (
	"github.com/cockroachdb/pebble/v2/vfs"
)

// cacheFS is the file system of the buckets' local files, and never syncs them. They are only a
// cache: a term starts from the latest confirmed snapshot, and checks each local file against it.
type cacheFS struct{ vfs.FS }

func (c cacheFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return withoutSyncs(c.FS.Create(name, category))
}

func (c cacheFS) OpenDir(name string) (vfs.File, error) { return withoutSyncs(c.FS.OpenDir(name)) }

func (c cacheFS) Unwrap() vfs.FS { return c.FS }

// unsyncedFile ignores the calls that wait for the disk. It passes SyncTo on, which starts writing
// a large file back early, so that the syncs of other programs do not wait for all of it at once.
type unsyncedFile struct{ vfs.File }

func withoutSyncs(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return unsyncedFile{file}, nil
}

func (unsyncedFile) Sync() error     { return nil }
func (unsyncedFile) SyncData() error { return nil }
