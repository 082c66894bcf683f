package planner

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// tableCatalog is the leading planner's access to the catalog of hosted tables, with a copy of that
// catalog in memory.
type tableCatalog struct {
	catalog.Catalog
	// changeMu is held while a table or partition is created or dropped.
	changeMu sync.Mutex
	// changed makes placePeriodically run before its next tick.
	changed wait.Signal

	mu     sync.Mutex
	mirror *catalog.Mirror
}

// inspect brings the copy of the catalog up to date, and calls read with it under the lock.
func (c *tableCatalog) inspect(ctx context.Context, read func(*catalog.Mirror) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.mirror.Refresh(ctx); err != nil {
		return err
	}
	return read(c.mirror)
}

// changeTable calls change with a table's definition and its revision, while no other change runs.
// The definition has an empty ID if the table does not exist.
func (l *leader) changeTable(ctx context.Context, name messages.TableName, change func(*messages.Table, uint64) error) (messages.Table, error) {
	if err := name.Validate(); err != nil {
		return messages.Table{}, err
	}
	l.tableCatalog.changeMu.Lock()
	defer l.tableCatalog.changeMu.Unlock()
	table, revision, err := l.tableCatalog.Table(ctx, name)
	if err == nil && !l.lease.Held() {
		err = kv.ErrConflict
	}
	if err == nil {
		err = change(&table, revision)
	}
	if errors.Is(err, kv.ErrConflict) {
		err = store.Errorf(store.CodeUnavailable, "table %s has just changed; ask again", name)
	}
	return table, err
}

// createTable creates a hosted table, or finishes an earlier attempt with the same definition. The
// table's buckets get their leaders in services/planner/hosting.go.
func (l *leader) createTable(ctx context.Context, req messages.CreateTableRequest) (messages.Table, error) {
	if err := checkDefinition(req); err != nil {
		return messages.Table{}, err
	}
	defer l.tableCatalog.changed.Set()
	return l.changeTable(ctx, req.TableName, func(table *messages.Table, revision uint64) (err error) {
		switch {
		case table.State == messages.TableDropping:
			return store.WithRemedy(store.Errorf(store.CodeInvalid, "table %s is still being dropped; wait for that", req.TableName),
				store.Remedy{Kind: store.RemedyWaitForDrop})
		case table.ID == "":
			if *table, err = l.newTable(ctx, req); err == nil {
				revision, err = l.tableCatalog.PutTable(ctx, *table, revision)
			}
		case table.Buckets != req.Buckets || !sameOptions(table.Options, req.Options):
			return store.Errorf(store.CodeInvalid, "table %s exists with other buckets or options, which cannot change; choose another name", req.TableName)
		}
		if err != nil {
			return err
		}
		return l.finishCreating(ctx, table, revision)
	})
}

// sameOptions reports whether two sets of table options mean the same, however they are spelled.
func sameOptions(a, b map[string]string) bool {
	first, errFirst := tableopts.ParseHosted(a)
	second, errSecond := tableopts.ParseHosted(b)
	first.Tree = nil
	second.Tree = nil
	return errFirst == nil && errSecond == nil && reflect.DeepEqual(first, second)
}

// maxOptionsSize is the most bytes of a table's options. It keeps a definition, however it is
// escaped, within the room that describeTable leaves for it.
const maxOptionsSize = 6 << 10

// checkDefinition returns an error if the request's name, bucket count or options are invalid.
func checkDefinition(req messages.CreateTableRequest) error {
	if req.Buckets < 1 || req.Buckets > messages.MaxTableBuckets {
		return store.Errorf(store.CodeInvalid, "%d buckets is out of range; use 1 to %d", req.Buckets, messages.MaxTableBuckets)
	}
	if strings.Contains(req.Database+req.Table, ".") {
		return store.Errorf(store.CodeInvalid, "a dot stands between the names of a hosted table and its database, so neither can have one")
	}
	size := 0
	for name, value := range req.Options {
		size += len(name) + len(value)
	}
	if size > maxOptionsSize {
		return store.Errorf(store.CodeInvalid, "the options have %d bytes; use at most %d", size, maxOptionsSize)
	}
	_, err := tableopts.ParseHosted(req.Options)
	return err
}

// newTable returns the catalog entry of a new table, or an error if the cluster has too many.
func (l *leader) newTable(ctx context.Context, req messages.CreateTableRequest) (messages.Table, error) {
	now := time.Now().UTC()
	id, err := ulid.New(ulid.Timestamp(now), rand.Reader)
	if err != nil {
		return messages.Table{}, err
	}
	table := messages.Table{
		CreateTableRequest: req,
		ID:                 messages.TableID(id.String()),
		State:              messages.TableCreating,
		Created:            now,
	}
	return table, l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		if len(m.Tables) >= messages.MaxTables {
			return store.Errorf(store.CodeInvalid, "a cluster hosts at most %d tables; drop one, or use partitions", messages.MaxTables)
		}
		return nil
	})
}

// finishCreating creates the streams of a table in the state TableCreating, and marks it ready.
// Streams are never created for a table that has been ready, because an empty log would hide the
// loss of the real one.
func (l *leader) finishCreating(ctx context.Context, table *messages.Table, revision uint64) error {
	if table.State != messages.TableCreating {
		return nil
	}
	options, err := tableopts.ParseHosted(table.Options)
	if err == nil {
		err = catalog.CreateStreams(ctx, l.clusterState.JS, *table, options.ChangelogAge, l.cfg.Streams)
		if errors.Is(err, store.CodeUnsupported) || errors.Is(err, store.CodeInvalid) {
			l.failures.Note(ctx, "cannot remove a table that NATS refused", l.undoCreating(ctx, *table, revision))
			return err
		}
	}
	if err == nil {
		err = l.tableCatalog.AddPartition(ctx, table.ID, "")
	}
	if err == nil {
		table.State = messages.TableReady
		_, err = l.tableCatalog.PutTable(ctx, *table, revision)
	}
	return err
}

// undoCreating removes a table whose streams NATS refused, so that it occupies neither its name nor
// a stream. The checked write comes first, and proves that no other planner has made it ready.
func (l *leader) undoCreating(ctx context.Context, table messages.Table, revision uint64) error {
	table.State = messages.TableDropping
	revision, err := l.tableCatalog.PutTable(ctx, table, revision)
	if err != nil {
		return err
	}
	if err := l.deleteStreams(ctx, table.ID); err != nil {
		return err
	}
	return l.tableCatalog.RemoveTable(ctx, table, revision)
}

// dropTable marks a table as dropping and deletes its streams. The table hosts then delete its
// files, and finishTable removes it from the catalog.
func (l *leader) dropTable(ctx context.Context, req messages.DropTableRequest) (messages.Table, error) {
	defer l.tableCatalog.changed.Set()
	return l.changeTable(ctx, req.TableName, func(table *messages.Table, revision uint64) (err error) {
		switch {
		case table.ID == "":
			return catalog.NoSuchTable(req.TableName)
		case req.ID != "" && req.ID != table.ID:
			return store.Errorf(store.CodeNotFound, "table %s has the id %s, not %.40q, and stays", req.TableName, table.ID, req.ID)
		case table.State != messages.TableDropping:
			table.State = messages.TableDropping
			if _, err = l.tableCatalog.PutTable(ctx, *table, revision); err != nil {
				return err
			}
			l.Log.InfoContext(ctx, "dropping", "table", table.String())
		}
		return l.deleteStreams(ctx, table.ID)
	})
}

func (l *leader) deleteStreams(ctx context.Context, id messages.TableID) error {
	ctx, cancel := context.WithTimeout(ctx, 5*service.PollInterval)
	defer cancel()
	return catalog.DeleteStreams(ctx, l.clusterState.JS, id)
}

// addPartition adds a partition to a ready table. It does nothing if the partition exists.
func (l *leader) addPartition(ctx context.Context, req messages.Partition) (messages.Partition, error) {
	if err := req.Validate(); err != nil {
		return req, err
	}
	defer l.tableCatalog.changed.Set()
	_, err := l.changeTable(ctx, req.TableName, func(table *messages.Table, _ uint64) error {
		if table.State != messages.TableReady {
			return catalog.NoSuchTable(req.TableName)
		}
		return l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
			if m.HasPartition(table.ID, req.Partition) {
				return nil
			}
			buckets := m.BucketCount(*table)
			if buckets+table.Buckets > messages.MaxPartitionedBuckets {
				return store.Errorf(store.CodeInvalid, "table %s has %d partitions of %d buckets, and at most %d buckets in all; write to another table",
					req.TableName, buckets/table.Buckets, table.Buckets, messages.MaxPartitionedBuckets)
			}
			if err := provision.CheckConsumers(ctx, l.clusterState.JS, streams.Log(table.ID), buckets+table.Buckets); err != nil {
				return err
			}
			return l.tableCatalog.AddPartition(ctx, table.ID, req.Partition)
		})
	})
	return req, err
}

func compareNames(a, b messages.TableName) int {
	return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.Table, b.Table))
}

func sortedTables(m *catalog.Mirror) []messages.Table {
	return slices.SortedFunc(maps.Values(m.Tables), func(a, b messages.Table) int { return compareNames(a.TableName, b.TableName) })
}

// listTables returns one page of the hosted tables, in the order of their names.
func (l *leader) listTables(ctx context.Context, req messages.ListTablesRequest) (reply messages.ListTablesReply, err error) {
	page := endpoint.NewPage[messages.Table](l.clusterState.Conn(), 4*messages.MaxNameLength)
	err = l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		for _, table := range sortedTables(m) {
			if compareNames(table.TableName, req.From) >= 0 && !page.Add(table) {
				reply.Next = table.TableName
				break
			}
		}
		return nil
	})
	reply.Tables = page.Items
	return reply, err
}

// describeTable returns a table's definition and one page of its buckets.
func (l *leader) describeTable(ctx context.Context, req messages.DescribeTableRequest) (status messages.TableStatus, err error) {
	if err := cmp.Or(req.Validate(), notNegative("from", req.From)); err != nil {
		return status, err
	}
	hosts, err := l.clusterState.Hosts(ctx)
	if err != nil {
		return status, err
	}
	const definitionSize = 40 << 10 // with the longest options
	page := endpoint.NewPage[messages.HostedStatus](l.clusterState.Conn(), definitionSize)
	err = l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		table, ok := m.Named(req.TableName)
		if !ok {
			return catalog.NoSuchTable(req.TableName)
		}
		status = messages.TableStatus{
			Table:            table,
			ChangelogStream:  streams.Changelog(table.ID),
			ChangelogSubject: catalog.AllChangelog(table.ID),
		}
		heads := m.HeadsOf(table)
		for i := req.From; i < len(heads) && status.Next == 0; i++ {
			if len(hosts) == 0 {
				heads[i].Problem = "no executor that hosts tables is up"
			} else if !m.Stores.AnyReads(hosts, heads[i]) {
				heads[i].Problem = "its snapshot is in " + heads[i].Latest().Store + ", which no executor that is up reads; give all the same snapshot store"
			}
			if !page.Add(heads[i].Status()) {
				status.Next = i
			}
		}
		return nil
	})
	if err == nil {
		// A table that is being created or dropped may have no stream, and then has no size.
		if changelog, err := l.clusterState.JS.Stream(ctx, status.ChangelogStream); err == nil {
			status.ChangelogBytes = int64(changelog.CachedInfo().State.Bytes)
		}
	}
	status.Hosted = page.Items
	return status, err
}
