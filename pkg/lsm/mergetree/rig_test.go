package mergetree_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/goleak"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const dir = "data/tree"

// testingT is what testing.T and rapid.T share.
type testingT interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
}

// rig is a tree on a file system that can fail, stall and lose power.
type rig struct {
	*mergetree.Tree
	mergetree.Writer
	t      testingT
	disk   *vfs.MemFS
	config mergetree.Config
	clock  atomic.Int64 // in Unix seconds
	// fault, if set, sees every operation on the disk.
	fault atomic.Pointer[func(errorfs.Op) error]
}

var ctx = context.Background()

// optionsOf parses options that are written like "a=1 b=2".
func optionsOf(text string) map[string]string {
	options := map[string]string{}
	for option := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(option, "=")
		options[name] = value
	}
	return options
}

func newRig(t testingT, options string) *rig {
	r := &rig{t: t, disk: vfs.NewCrashableMem()}
	r.clock.Store(1_000_000)
	r.config = mergetree.Config{Options: optionsOf(options), Now: func() time.Time { return time.Unix(r.clock.Load(), 0) }}
	r.open()
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r *rig) open() {
	r.t.Helper()
	r.config.FS = errorfs.Wrap(r.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if fault := r.fault.Load(); fault != nil {
			return (*fault)(op)
		}
		return nil
	}))
	tree, err := mergetree.Open(dir, r.config)
	testutil.Must(r.t, err)
	r.Tree = tree
	r.Writer = tree.Writer()
}

func (r *rig) reopen() {
	r.t.Helper()
	testutil.Must(r.t, r.Close())
	r.open()
}

func (r *rig) wantError(err error, code store.Code, words string) {
	r.t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) {
		r.t.Fatalf("got %v, want %s with %q", err, code, words)
	}
}

func (r *rig) commit(id int64) mergetree.Snapshot {
	r.t.Helper()
	s, err := r.Commit(ctx, id)
	testutil.Must(r.t, err)
	return s
}

func (r *rig) run(req store.Request) store.Result {
	r.t.Helper()
	result, err := r.Tree.Compact(ctx, req)
	testutil.Must(r.t, err)
	return result
}

// flush writes rows as one run.
func (r *rig) flush(rows ...row.Row) {
	r.t.Helper()
	testutil.Must(r.t, r.Write(ctx, rows...))
	testutil.Must(r.t, r.Flush(ctx))
}

func put(key, value string) row.Row { return row.Row{Key: []byte(key), Value: []byte(value)} }
func del(key string) row.Row        { return row.Row{Kind: row.Delete, Key: []byte(key)} }

// doc returns a document whose field S is the first number, and whose field N is the last.
func doc(fields ...int64) string {
	data, _ := codec.Pack(struct{ S, N int64 }{fields[0], fields[len(fields)-1]})
	return string(data)
}

// span gives rows whose values do not compress.
func span(from, to int, salt uint64) (rows []row.Row) {
	for i := from; i < to; i++ {
		x := (uint64(i) + salt<<32 + 1) * 0x9e3779b97f4a7c15
		rows = append(rows, put(fmt.Sprintf("key%06d", i), fmt.Sprintf("%x%x%x", x, x*x, x*x*x)))
	}
	return rows
}

type content = map[string]string

// collect reads all rows into a map, and fails the test unless their keys ascend.
func (r *rig) collect(rows iter.Seq2[row.Row, error]) content {
	r.t.Helper()
	all := content{}
	last := ""
	for each, err := range rows {
		testutil.Must(r.t, err)
		if string(each.Key) <= last {
			r.t.Fatalf("%q follows %q, want ascending keys", each.Key, last)
		}
		last = string(each.Key)
		all[last] = string(each.Value)
	}
	return all
}

func (r *rig) content() content { return r.collect(r.Scan(ctx, nil, nil)) }

func (r *rig) want(what string, got, want content) {
	r.t.Helper()
	if !maps.Equal(got, want) {
		r.t.Fatalf("%s has %d rows, want %d:\n got %.900q\nwant %.900q", what, len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *rig) committed() *mergetree.Commit {
	r.t.Helper()
	c, err := r.Committed()
	testutil.Must(r.t, err)
	return c
}

// changelog gives the committed rows from a position on, like "+Ik=v -Dk=v".
func (r *rig) changelog(from uint64) string {
	r.t.Helper()
	c := r.committed()
	defer c.Close()
	var rows []string
	for change, err := range c.Changelog(ctx, from) {
		testutil.Must(r.t, err)
		rows = append(rows, fmt.Sprintf("%s%s=%s", change.Kind, change.Key, change.Value))
	}
	return strings.Join(rows, " ")
}

func levelsOf(s mergetree.Snapshot) (levels []int) {
	for _, f := range s.Files() {
		if f.Level >= 0 {
			levels = append(levels, f.Level)
		}
	}
	return levels
}

// wantOnly fails unless the directory has exactly the files of s.
func (r *rig) wantOnly(s mergetree.Snapshot) {
	r.t.Helper()
	want := []string{"LOCK", "SNAPSHOT"}
	for _, f := range s.Files() {
		want = append(want, f.Name)
	}
	got, err := r.disk.List(dir)
	testutil.Must(r.t, err)
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		r.t.Fatalf("the directory has %v, want %v", got, want)
	}
}

// endOf reads all rows, and gives the error that they end with.
func endOf[T any](rows iter.Seq2[T, error]) (last error) {
	for _, err := range rows {
		last = err
	}
	return last
}

// onRead calls watch before each read from a table file.
func (r *rig) onRead(watch func()) {
	r.fault.Store(new(errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt {
			watch()
		}
		return nil
	}).MaybeError))
}

// holdReads stalls the next compaction at its first read, until release is called.
func (r *rig) holdReads() (held <-chan struct{}, release func()) {
	reached := make(chan struct{}, 1)
	released := make(chan struct{})
	r.onRead(func() {
		select {
		case reached <- struct{}{}:
		default:
		}
		<-released
	})
	return reached, func() { r.fault.Store(nil); close(released) }
}
