package bolt_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

// withTail writes a snapshot of a bloated file, followed by what tail gives for it.
func withTail(t *testing.T, tail func(snapshot []byte) []byte) string {
	t.Helper()
	var snapshot bytes.Buffer
	bolttest.View(t, bloated(t), func(tx *bbolt.Tx) {
		_, err := tx.WriteTo(&snapshot)
		testutil.Must(t, err)
	})
	path := filepath.Join(t.TempDir(), "snapshot.db")
	testutil.Must(t, os.WriteFile(path, slices.Concat(snapshot.Bytes(), tail(snapshot.Bytes())), 0o600))
	return path
}

var (
	zeroPage = make([]byte, pageSize)
	textPage = bytes.Repeat([]byte("x"), pageSize)
)

// wantRefusalWithFigures wants Check and Compact to refuse, and Estimate to give
// both its figures and that refusal.
func wantRefusalWithFigures(t *testing.T, path string, code store.Code, text string) {
	t.Helper()
	unchanged(t, path)
	s := bolt.Closed(path)
	wantError(t, s.Check(t.Context()), code, text)
	_, err := s.Compact(t.Context(), store.Request{Verify: true})
	wantError(t, err, code, text)
	estimate, err := s.Estimate(t.Context(), store.Request{})
	if err != nil || estimate.Freed < estimate.Before/2 || !strings.Contains(estimate.Refusal, text) {
		t.Errorf("Estimate = %+v, %v; want over half freed, and a refusal with %q", estimate, err, text)
	}
}

func TestDataAfterTheLastPageIsNeverDropped(t *testing.T) {
	for name, padding := range map[string]int{"an etcd snapshot": 0, "a padded etcd snapshot": 3 * pageSize} {
		t.Run(name, func(t *testing.T) {
			path := withTail(t, func(snapshot []byte) []byte {
				sum := sha256.Sum256(snapshot)
				return append(sum[:], make([]byte, padding)...)
			})
			wantRefusalWithFigures(t, path, store.CodeUnsupported, "etcd snapshot")
		})
	}
	for name, tail := range map[string][]byte{
		"one byte":          {1},
		"whole pages":       slices.Concat(textPage, textPage),
		"after empty pages": slices.Concat(zeroPage, []byte("signature")),
		"amid empty pages":  slices.Concat(zeroPage, textPage, zeroPage),
	} {
		t.Run(name, func(t *testing.T) {
			path := withTail(t, func([]byte) []byte { return tail })
			wantRefusalWithFigures(t, path, store.CodeUnsupported, "data after its last bbolt page")
		})
	}
}

func TestWhatAnUnfinishedCommitLeftIsGarbage(t *testing.T) {
	longPage := func(snapshot []byte) []byte {
		page := slices.Concat(textPage, textPage)
		binary.NativeEndian.PutUint64(page, uint64(len(snapshot)/pageSize))
		binary.NativeEndian.PutUint32(page[12:], 1)
		return page
	}
	for name, tail := range map[string]func([]byte) []byte{
		"a long page":             longPage,
		"a long page cut short":   func(snapshot []byte) []byte { return longPage(snapshot)[:pageSize+100] },
		"the rest of a long page": func([]byte) []byte { return slices.Concat(textPage, zeroPage) },
		"an odd number of zeros":  func([]byte) []byte { return make([]byte, 77) },
	} {
		if result := compact(t, withTail(t, tail), store.Request{}); result.Written == 0 {
			t.Errorf("%s: got %+v, want a rewrite", name, result)
		}
	}
}

func TestAnEstimateSaysWhyTheJobWouldBeRefused(t *testing.T) {
	t.Run("a hard link", func(t *testing.T) {
		path := bloated(t)
		testutil.Must(t, os.Link(path, path+".bak"))
		wantRefusalWithFigures(t, path, store.CodeUnsupported, "2 hard links")
	})
	t.Run("a reader", func(t *testing.T) {
		path := bloated(t)
		bolttest.View(t, path, func(*bbolt.Tx) { wantRefusalWithFigures(t, path, store.CodeLocked, "another process") })
	})
}

func TestPreflightSeesPastTheOwnersLock(t *testing.T) {
	path := bloated(t)
	db, err := bbolt.Open(path, 0, nil)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, db.Close()) }()
	testutil.Must(t, bolt.Closed(path).Preflight(t.Context(), store.Request{}))
	testutil.Must(t, os.Link(path, path+".bak"))
	wantError(t, bolt.Closed(path).Preflight(t.Context(), store.Request{}), store.CodeUnsupported, "2 hard links")
}
