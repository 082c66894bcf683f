package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/blob"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/internal/tablehost"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/streams"
)

var orders = messages.TableName{Database: "shop", Table: "orders"}

// tableExecutor is an executor that hosts tables.
type tableExecutor struct {
	*process
	dir  string
	host *tablehost.Host
}

// tableExecutor starts an executor with a table host, and waits until that has its lease.
func (r *rig) tableExecutor(name string, cfg tablehost.Config) tableExecutor {
	r.Helper()
	cfg.Name = name
	cfg.Logger = r.log
	if cfg.Dir == "" {
		cfg.Dir = r.TempDir()
	}
	var h *tablehost.Host
	p := r.spawn(func(nc *nats.Conn) func(context.Context) error {
		h = testutil.Value(tablehost.New(nc, cfg))(r)
		e := testutil.Value(executor.New(nc, executor.Config{Name: name, Lease: cfg.Lease, Logger: r.log, Hosted: h.Store}))(r)
		return func(ctx context.Context) error {
			hosted := make(chan error)
			go func() { hosted <- h.Run(ctx) }()
			return errors.Join(e.Run(ctx), <-hosted)
		}
	})
	natstest.Eventually(r.T, name+" to host tables", func() bool {
		cluster, err := kv.Open(r.Context(), r.js, streams.Cluster)
		if err != nil {
			return false
		}
		entry, _ := cluster.Get(r.Context(), state.HostLease(name))
		return entry.Value != nil
	})
	return tableExecutor{process: p, dir: cfg.Dir, host: h}
}

func (h tableExecutor) files() []string {
	names, _ := filepath.Glob(filepath.Join(h.dir, "*", "*.sst"))
	return names
}

// table is a hosted table, and what has been acknowledged of it.
type table struct {
	*client.Table
	r    *rig
	want rows
}

// rows are values by partition and key.
type rows map[messages.RowKey]string

// table creates the table orders. The options are name=value pairs between spaces.
func (r *rig) table(buckets int, options string) *table {
	r.Helper()
	return r.typedTable(buckets, options, "", "")
}

// optionsOf parses options that are written like "a=1 b=2".
func optionsOf(text string) map[string]string {
	options := map[string]string{}
	for option := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(option, "=")
		options[name] = value
	}
	return options
}

// columnsOf parses columns that are written like "a:int b:text".
func columnsOf(text string) (columns []messages.Column) {
	for column := range strings.FieldsSeq(text) {
		name, kind, _ := strings.Cut(column, ":")
		columns = append(columns, messages.Column{Name: name, Type: messages.ColumnType(kind)})
	}
	return columns
}

// typedTable is table with a key and columns.
func (r *rig) typedTable(buckets int, options, key, columns string) *table {
	r.Helper()
	req := messages.CreateTableRequest{TableName: orders, Buckets: buckets, Options: optionsOf(options), Key: strings.Fields(key), Columns: columnsOf(columns)}
	testutil.Value(r.client.CreateTable(r.Context(), req))(r)
	return &table{Table: testutil.Value(r.client.Table(r.Context(), orders))(r), r: r, want: rows{}}
}

func upsert(key string, value any) messages.Row {
	return messages.Row{Key: key, Value: json.RawMessage(fmt.Sprint(value))}
}

// generation sets n keys, and deletes every seventh.
func generation(n, version int) (all []messages.Row) {
	for i := range n {
		next := upsert(fmt.Sprintf("key %04d", i), fmt.Sprintf(`{"v":%d,"pad":"%x"}`, version, uint64(i+version<<20)*0x9e3779b97f4a7c15))
		if (i+version)%7 == 0 {
			next.Kind = row.Delete
			next.Value = nil
		}
		all = append(all, next)
	}
	return all
}

func (s rows) apply(each messages.Row) {
	if key := (messages.RowKey{Partition: each.Partition, Key: each.Key}); each.Kind.Retracts() {
		delete(s, key)
	} else {
		s[key] = string(each.Value)
	}
}

// write writes rows, and records them as wanted.
func (t *table) write(all ...messages.Row) {
	t.r.Helper()
	if n := testutil.Value(t.Write(t.r.Context(), all...))(t.r); n != len(all) {
		t.r.Fatalf("wrote %d of %d rows, want all", n, len(all))
	}
	for _, each := range all {
		t.want.apply(each)
	}
}

func (t *table) commit() {
	t.r.Helper()
	testutil.Value(t.Commit(t.r.Context(), "", ""))(t.r)
}

func (t *table) describe() []messages.HostedStatus {
	return testutil.Value(t.r.client.DescribeTable(t.r.Context(), orders))(t.r).Hosted
}

// awaitLeaders waits until each executor leads the wanted number of buckets.
func (t *table) awaitLeaders(want map[string]int) {
	t.r.Helper()
	natstest.Eventually(t.r.T, fmt.Sprint("the leaders ", want), func() bool {
		got := map[string]int{}
		for _, b := range t.describe() {
			got[b.Leader]++
		}
		return maps.Equal(got, want)
	})
}

// replay applies rows strictly: each must follow from those before it.
func (t *table) replay(onto rows, all iter.Seq2[messages.Row, error]) (position string) {
	t.r.Helper()
	for each, err := range all {
		t.r.check(err)
		old, exists := onto[messages.RowKey{Partition: each.Partition, Key: each.Key}]
		if exists != each.Kind.Retracts() || exists && old != string(each.Value) {
			t.r.Fatalf("%s %s %s does not follow %q, want an insert of a new key or a retraction of the current value", each.Kind, each.Key, each.Value, old)
		}
		onto.apply(each)
		position = each.Position
	}
	return position
}

// wantAll fails the test unless replaying all gives exactly the acknowledged rows.
func (t *table) wantAll(what string, all iter.Seq2[messages.Row, error]) {
	t.r.Helper()
	got := rows{}
	t.replay(got, all)
	if !maps.Equal(got, t.want) {
		t.r.Fatalf("%s has %d rows, want %d: %.500v", what, len(got), len(t.want), fmt.Sprint(got))
	}
}

func (t *table) wantScan() {
	t.r.Helper()
	t.wantAll("the scan", t.Scan(t.r.Context(), client.ScanOptions{}))
}

// wantChangelog commits, and checks the changelog both from its start and from the
// snapshots. It needs a producer whose changelog is exact.
func (t *table) wantChangelog() {
	t.r.Helper()
	t.commit()
	t.wantAll("the whole changelog", t.Changelog(t.r.Context(), client.ChangelogOptions{FromStart: true}))
	t.wantAll("the changelog's start", t.Changelog(t.r.Context(), client.ChangelogOptions{}))
}

func firstError(all iter.Seq2[messages.Row, error]) error {
	for _, err := range all {
		if err != nil {
			return err
		}
	}
	return nil
}

// watchedStore lets a test act just after each Put and List, and make other calls fail.
type watchedStore struct {
	blob.Store
	path      string
	afterPut  atomic.Pointer[func(name string)]
	afterList atomic.Pointer[func()]
	refuse    atomic.Pointer[func(call, name string) bool]
}

var errRefused = store.Errorf(store.CodeUnavailable, "the store is down")

func (s *watchedStore) refuses(call, name string) bool {
	hook := s.refuse.Load()
	return hook != nil && (*hook)(call, name)
}

func (s *watchedStore) Get(ctx context.Context, name string, w io.Writer) error {
	if s.refuses("get", name) {
		return errRefused
	}
	return s.Store.Get(ctx, name, w)
}

func (s *watchedStore) Delete(ctx context.Context, name string) error {
	if s.refuses("delete", name) {
		return errRefused
	}
	return s.Store.Delete(ctx, name)
}

func (r *rig) snapshotStore() *watchedStore {
	path := r.TempDir()
	return &watchedStore{Store: blob.Dir(path), path: path}
}

// watchedTable makes a table whose one host, "a", has a watchedStore.
func (r *rig) watchedTable(buckets int, options string) (*table, tableExecutor, *watchedStore) {
	r.Helper()
	snapshots := r.snapshotStore()
	a := r.tableExecutor("a", snapshots.config())
	return r.table(buckets, options), a, snapshots
}

func (s *watchedStore) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	if s.refuses("put", name) {
		return errRefused
	}
	err := s.Store.Put(ctx, name, content, size)
	if hook := s.afterPut.Load(); hook != nil {
		(*hook)(name)
	}
	return err
}

func (s *watchedStore) List(ctx context.Context) ([]blob.Object, error) {
	objects, err := s.Store.List(ctx)
	if hook := s.afterList.Load(); hook != nil {
		(*hook)()
	}
	return objects, err
}

func (s *watchedStore) files(pattern string) []string {
	names, _ := filepath.Glob(filepath.Join(s.path, "*", pattern))
	return names
}

func (s *watchedStore) config() tablehost.Config {
	return tablehost.Config{Snapshots: s, SweepEvery: 200 * time.Millisecond}
}
