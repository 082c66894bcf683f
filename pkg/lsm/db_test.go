package lsm

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/base/testutil"
)

func TestAListedTableDoesNotKeepItsClosedDatabaseInMemory(t *testing.T) {
	options := &pebble.Options{FS: vfs.NewMem()}
	options.EnsureDefaults()
	db := testutil.Value(pebble.Open("db", options))(t)
	testutil.Must(t, db.Set([]byte("key"), nil, nil), db.Flush())
	tables := testutil.Value(database{db: db, options: options}.Tables())(t)
	testutil.Must(t, db.Close())

	closed := weak.Make(db)
	for start := time.Now(); closed.Value() != nil; runtime.GC() {
		if time.Since(start) > 30*time.Second {
			t.Fatal("the database is still in memory, want it freed")
		}
	}
	runtime.KeepAlive(tables)
}
