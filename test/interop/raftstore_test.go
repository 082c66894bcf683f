package interop

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/bolt/raftstore"
	"github.com/tamp/tamp/pkg/store"
)

type raftStore interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

func openRaftstore(t testutil.T, path string) *raftstore.Store {
	s, err := raftstore.Open(path, &bbolt.Options{NoSync: true}, bolt.WithPause(time.Second))
	testutil.Must(t, err)
	return s
}

func openRaftBoltDB(t testutil.T, path string, newTime bool) raftStore {
	s, err := raftboltdb.New(raftboltdb.Options{Path: path, NoSync: true, MsgpackUseNewTimeFormat: newTime})
	testutil.Must(t, err)
	return s
}

func raftEntries(first, count uint64, size int) (logs []*raft.Log) {
	for i := first; i < first+count; i++ {
		log := &raft.Log{Index: i, Term: i / 7, Type: raft.LogType(i % 6)}
		if i%5 != 0 {
			log.Data, log.Extensions = bytes.Repeat([]byte{byte(i)}, size+1), []byte("extension")
			log.AppendedAt = time.Unix(1_700_000_000, int64(i)).In(time.FixedZone("", 3600))
		}
		logs = append(logs, log)
	}
	return logs
}

func TestEachReadsAndExtendsTheOthersFile(t *testing.T) {
	for _, newTime := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "raft.db")
		const each = 200
		for turn := range uint64(5) {
			var s raftStore
			if turn%2 == 0 {
				s = openRaftBoltDB(t, path, newTime)
			} else {
				s = openRaftstore(t, path)
			}
			for _, want := range raftEntries(1, turn*each, 300)[min(turn, 1)*each/2:] {
				var got raft.Log
				testutil.Must(t, s.GetLog(want.Index, &got))
				if got.AppendedAt.Equal(want.AppendedAt) {
					got.AppendedAt = want.AppendedAt
				}
				if !reflect.DeepEqual(&got, want) {
					t.Fatalf("new times %v, turn %d: got %+v, want %+v", newTime, turn, got, want)
				}
			}
			if term, err := s.GetUint64([]byte("term")); term != turn || (turn == 0) != (fmt.Sprint(err) == "not found") {
				t.Fatalf("turn %d: the term is %d (%v)", turn, term, err)
			}
			testutil.Must(t, errors.Join(s.StoreLogs(raftEntries(turn*each+1, each, 300)), s.DeleteRange(0, each/2), s.SetUint64([]byte("term"), turn+1)))
			if s, ok := s.(*raftstore.Store); ok {
				result, err := s.DB().Compact(t.Context(), store.Request{})
				if err != nil || result.Skipped != "" {
					t.Fatalf("not compacted: %+v, %v", result, err)
				}
			}
			testutil.Must(t, s.Close())
		}
	}
}

func TestAnswersAndBytesEqualRaftBoltDBs(t *testing.T) {
	ctx, tempDir := t.Context(), t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		dir := tempDir()
		pathA, pathB := filepath.Join(dir, "a"), filepath.Join(dir, "b")
		a, b := openRaftstore(t, pathA), openRaftBoltDB(t, pathB, false)
		same := func(do func(raftStore) string) {
			if got, want := do(a), do(b); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
		index := rapid.Uint64Range(0, 120)
		for range 12 {
			i, j, size := index.Draw(t, "i"), index.Draw(t, "j"), rapid.IntRange(0, 2000).Draw(t, "size")
			switch rapid.IntRange(0, 4).Draw(t, "operation") {
			case 0, 1:
				same(func(s raftStore) string { return fmt.Sprint(s.StoreLogs(raftEntries(i, j, size))) })
			case 2:
				same(func(s raftStore) string { return fmt.Sprint(s.DeleteRange(i, j)) })
			case 3:
				same(func(s raftStore) string { return fmt.Sprint(s.DeleteRange(i, math.MaxUint64)) })
			case 4:
				same(func(s raftStore) string { return fmt.Sprint(s.Set([]byte{byte(i % 3)}, make([]byte, j%3))) })
			}
			same(func(s raftStore) string {
				var log raft.Log
				err := s.GetLog(j, &log)
				return fmt.Sprint(log, err, errors.Is(err, raft.ErrLogNotFound), fmt.Sprint(s.FirstIndex()), fmt.Sprint(s.LastIndex()), fmt.Sprint(s.Get([]byte{byte(j % 3)})))
			})
		}
		_, err := a.DB().Compact(ctx, store.Request{})
		testutil.Must(t, errors.Join(err, a.Close(), b.Close()))
		got, errA := demo.Read(demo.Bolt, pathA)
		want, errB := demo.Read(demo.Bolt, pathB)
		testutil.Must(t, errA, errB, os.RemoveAll(dir))
		if got != want {
			t.Fatalf("the file holds %v, want what raft-boltdb wrote, %v", got, want)
		}
	})
}
