//go:build unix

package bolt_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

const fuzzPageSize = 1024

// FuzzFile has bbolt write a file like etcd's, and then spoils some of its bytes. The reading of a
// file in use must agree with that of a closed one. A shrink in place must keep the content as bbolt
// reads it, or else refuse the file and leave every byte as it was.
func FuzzFile(f *testing.F) {
	script := []byte("\x00a\x20\x00b\xff\x00a\x90\x01b\x00\x02n\x05\x02o\xf0\x03\x00\x00\x00c\xc0\x00a\x10\x04\x00\x02")
	f.Add(script, []byte{}, false)
	f.Add(script, []byte{4, 16, 0, 9}, true)
	f.Fuzz(func(t *testing.T, script, damage []byte, noFreelist bool) {
		path := filepath.Join(t.TempDir(), "db")
		want := writeLikeEtcd(t, path, script[:min(len(script), 600)], noFreelist)
		raw := testutil.Value(os.ReadFile(path))(t)
		// Each four bytes give a page, a place in it, and the new byte.
		isSound := len(damage) < 4
		for ; len(damage) >= 4; damage = damage[4:] {
			raw[(int(damage[0])*fuzzPageSize+int(binary.LittleEndian.Uint16(damage[1:]))%fuzzPageSize)%len(raw)] = damage[3]
		}
		testutil.Must(t, os.WriteFile(path, raw, 0o600))

		// No file of this size takes long, unless its reader goes round in a circle.
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		s := bolt.Closed(path).InPlace()
		req := store.Request{Mode: store.Optimize, Verify: true}
		history, errHistory := s.Monitor().EtcdHistory(ctx)
		live, errLive := s.Monitor().Estimate(ctx, req)
		for _, err := range []error{errHistory, errLive} {
			if err != nil && (store.CodeOf(err) != store.CodeBusy || errors.Is(err, ctx.Err())) {
				t.Fatalf("the reading of a file in use gives %v, want a result or the code busy", err)
			}
		}
		if isSound && (errHistory != nil || history != want) {
			t.Fatalf("got the history %+v, %v; want %+v", history, errHistory, want)
		}
		closed, err := s.Estimate(ctx, req)
		if err == nil && (errLive != nil || live.Live != closed.Live || live.Freed != closed.Freed) {
			t.Fatalf("got %+v, %v as a file in use, and %+v as a closed one", live, errLive, closed)
		}

		// The library is not safe on a file that tamp refuses.
		content := ""
		errCheck := s.Check(ctx)
		if errCheck == nil {
			content = bolttest.Content(t, path)
		}
		result, err := s.Compact(ctx, req)
		if err != nil {
			code := store.CodeOf(err)
			if isSound || code != store.CodeDamaged && code != store.CodeUnsupported || strings.Contains(err.Error(), "runtime error") {
				t.Fatalf("got %v, want only a spoilt file refused, and with its cause", err)
			}
			if !bytes.Equal(testutil.Value(os.ReadFile(path))(t), raw) {
				t.Fatalf("the file was refused with %v, but has changed", err)
			}
			return
		}
		testutil.Must(t, errCheck, s.Check(ctx))
		if bolttest.Content(t, path) != content {
			t.Fatal("the content changed")
		}
		if result.Skipped == "" {
			bolttest.Check(t, path)
		}
	})
}

// writeLikeEtcd writes a file by a script, and returns its history. Each three bytes of the script
// give an action, a name and a size.
func writeLikeEtcd(t *testing.T, path string, script []byte, noFreelist bool) (history bolt.EtcdHistory) {
	type revision struct {
		id, value []byte
		name      byte
	}
	var kept []revision
	db := testutil.Value(bbolt.Open(path, 0o600, &bbolt.Options{PageSize: fuzzPageSize, NoSync: true, NoGrowSync: true, NoFreelistSync: noFreelist}))(t)
	tx := testutil.Value(db.Begin(true))(t)
	testutil.Value(tx.CreateBucket([]byte("key")))(t)
	testutil.Value(tx.CreateBucket([]byte("meta")))(t)
	for number := uint64(1); len(script) >= 3; script = script[3:] {
		keys := tx.Bucket([]byte("key"))
		name, size := script[1], int(script[2])
		switch action := script[0] % 5; action {
		case 0, 1: // This is a revision, of which the second kind deletes its key.
			number++
			id := append(binary.BigEndian.AppendUint64(nil, number), "_\x00\x00\x00\x00\x00\x00\x00\x00t"[:9+action]...)
			value := append([]byte{0x0a, 1, name}, bytes.Repeat([]byte{byte(number)}, size*size/16)...)
			kept = append(kept, revision{id, value, name})
			testutil.Must(t, keys.Put(id, value))
		case 2: // This is a key in nested buckets.
			b := tx.Bucket([]byte("meta"))
			for level := range name % 4 {
				b = testutil.Value(b.CreateBucketIfNotExists([]byte{name >> level}))(t)
			}
			testutil.Must(t, b.Put(bytes.Repeat([]byte{name, 'k'}, 1+size), make([]byte, size)))
		case 3:
			testutil.Must(t, tx.Commit())
			tx = testutil.Value(db.Begin(true))(t)
		default: // This drops some revisions, as a compaction of etcd's history does.
			kept = slices.DeleteFunc(kept, func(r revision) bool {
				dropped := int(r.id[7]+name)%(size+1) != 0
				if dropped {
					testutil.Must(t, keys.Delete(r.id))
				}
				return dropped
			})
		}
	}
	testutil.Must(t, tx.Commit(), db.Close())
	for i, r := range kept {
		const elementSize = 16
		size := int64(elementSize + len(r.id) + len(r.value))
		history.Revision = int64(binary.BigEndian.Uint64(r.id))
		history.Bytes += size
		if bytes.HasSuffix(r.id, []byte("t")) || slices.ContainsFunc(kept[i+1:], func(later revision) bool { return later.name == r.name }) {
			history.OldBytes += size
		}
	}
	return history
}
