package demo

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tamp/tamp/pkg/store"
)

func TestProofOfALiveStoreNoticesHarm(t *testing.T) {
	const records = 400
	firstWrite, _ := (&liveStore{records: records}).write(0)
	for name, c := range map[string]struct {
		harm func(*pebble.DB) error
		want error
	}{
		"none":          {func(*pebble.DB) error { return nil }, nil},
		"write lost":    {func(db *pebble.DB) error { return db.Delete(firstWrite, nil) }, store.CodeMismatch},
		"write changed": {func(db *pebble.DB) error { return db.Set(firstWrite, nil, nil) }, store.CodeMismatch},
		"record lost":   {func(db *pebble.DB) error { return db.Delete(recordKey(4), nil) }, store.CodeMismatch},
		"record back":   {func(db *pebble.DB) error { return db.Set(recordKey(1), nil, nil) }, store.CodeMismatch},
	} {
		t.Run(name, func(t *testing.T) {
			must := func(errs ...error) {
				t.Helper()
				if err := errors.Join(errs...); err != nil {
					t.Fatal(err)
				}
			}
			path := filepath.Join(t.TempDir(), "db")
			must(Bloat(t.Context(), Pebble, path, records))
			before, err := Read(Pebble, path)
			must(err)
			o, err := ownPebble(path)
			must(err)
			live := &liveStore{owner: o, records: records}
			_, err = live.Compact(t.Context(), store.Request{})
			must(err, o.close())

			db, err := pebble.Open(path, &pebble.Options{Logger: quiet{}})
			must(err)
			must(c.harm(db), db.Close())
			after, writes, err := live.readBack(Pebble, path)
			must(err)
			if err := (Proof{Before: before, After: after, Live: &writes}).check(); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}
