package demo

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/store"
)

// alter sets key in a closed store, or deletes it if value is nil.
func alter(t *testing.T, kind Kind, path string, key, value []byte) {
	t.Helper()
	if kind == Bolt {
		db, err := bbolt.Open(path, 0, nil)
		testutil.Must(t, err)
		testutil.Must(t, db.Update(func(tx *bbolt.Tx) error {
			if value == nil {
				return tx.Bucket([]byte(boltBucketName)).Delete(key)
			}
			return tx.Bucket([]byte(boltBucketName)).Put(key, value)
		}), db.Close())
		return
	}
	db, err := pebble.Open(path, &pebble.Options{Logger: quietLogger{}})
	testutil.Must(t, err)
	if value == nil {
		testutil.Must(t, db.Delete(key, nil), db.Close())
	} else {
		testutil.Must(t, db.Set(key, value, nil), db.Close())
	}
}

func TestProofOfALiveStoreNoticesHarm(t *testing.T) {
	const records = 400
	firstWrite, _ := (&liveStore{records: records}).write(0)
	for kind, open := range map[Kind]func(string) (owner, error){Pebble: openPebble, Bolt: openBolt} {
		for name, c := range map[string]struct {
			key, value []byte
			want       error
		}{
			"none":          {[]byte("absent"), nil, nil},
			"write lost":    {firstWrite, nil, store.CodeMismatch},
			"write changed": {firstWrite, []byte{}, store.CodeMismatch},
			"record lost":   {recordKey(4), nil, store.CodeMismatch},
			"record back":   {recordKey(1), []byte{}, store.CodeMismatch},
		} {
			t.Run(string(kind)+"/"+name, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "db")
				testutil.Must(t, Bloat(t.Context(), kind, path, records))
				before, err := Read(kind, path)
				testutil.Must(t, err)
				o, err := open(path)
				testutil.Must(t, err)
				live := &liveStore{owner: o, records: records}
				result, err := live.Compact(t.Context(), store.Request{})
				testutil.Must(t, err, o.close())
				if result.After >= result.Before {
					t.Errorf("got %+v, want some space freed", result)
				}

				alter(t, kind, path, c.key, c.value)
				after, writes, err := live.readBack(kind, path)
				testutil.Must(t, err)
				if err := (Proof{Before: before, After: after, Live: &writes}).check(); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			})
		}
	}
}
