package raftstore_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/bolt/raftstore"
	"github.com/tamp/tamp/pkg/store"
)

func openStore(t testutil.T, path string) *raftstore.Store {
	s, err := raftstore.Open(path, &bbolt.Options{NoSync: true}, bolt.WithPause(time.Second))
	testutil.Must(t, err)
	return s
}

func TestBadFilesGiveErrors(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raft.db")
	s := openStore(t, path)
	testutil.Must(t, s.Set([]byte("term"), []byte("x")))
	testutil.Must(t, s.DB().Update(func(tx *bbolt.Tx) error {
		logs := tx.Bucket([]byte("logs"))
		return errors.Join(logs.Put([]byte("short"), nil), logs.Put(make([]byte, 8), []byte{0x86, 0xc1}))
	}))
	want := func(code store.Code, err error) {
		t.Helper()
		if store.CodeOf(err) != code {
			t.Errorf("got %v, want %s", err, code)
		}
	}
	_, err := s.GetUint64([]byte("term"))
	want(store.CodeDamaged, err)
	_, err = s.LastIndex()
	want(store.CodeDamaged, err)
	want(store.CodeDamaged, s.GetLog(0, &raft.Log{}))
	_, err = raftstore.Open(path, &bbolt.Options{Timeout: time.Millisecond})
	want(store.CodeLocked, err)

	testutil.Must(t, errors.Join(s.DB().Update(func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte("logs")) }), s.Close()))
	s, err = raftstore.Open(path, &bbolt.Options{ReadOnly: true})
	testutil.Must(t, err)
	_, err = s.FirstIndex()
	want(store.CodeUnsupported, err)
	testutil.Must(t, s.Close())
}

func TestOnlyAStoredSnapshotNotifiesAndOnlyOnce(t *testing.T) {
	for name, c := range map[string]struct {
		before func(sink raft.SnapshotSink, dir string) error
		want   int
	}{
		"stored":    {func(raft.SnapshotSink, string) error { return nil }, 1},
		"cancelled": {func(sink raft.SnapshotSink, _ string) error { return sink.Cancel() }, 0},
		"failed":    {func(_ raft.SnapshotSink, dir string) error { return os.RemoveAll(dir) }, 0},
	} {
		dir := t.TempDir()
		calls := 0
		files, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
		testutil.Must(t, err)
		snapshots := raftstore.NotifySnapshots(files, func() { calls++ })
		sink, err := snapshots.Create(1, 5, 1, raft.Configuration{}, 1, nil)
		testutil.Must(t, err)
		testutil.Must(t, c.before(sink, dir))
		if err := errors.Join(sink.Close(), sink.Close()); (err != nil) != (name == "failed") || calls != c.want {
			t.Errorf("%s: %d calls and %v, want %d calls", name, calls, err, c.want)
		}
	}
}
