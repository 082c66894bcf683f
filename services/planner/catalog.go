package planner

import (
	"context"
	"crypto/rand"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// tableCatalog is the leading planner's access to the catalog of hosted tables, with a copy of that
// catalog in memory.
type tableCatalog struct {
	catalog.Catalog
	// changeMu is held while a table, partition or consumer is created, altered or dropped.
	changeMu sync.Mutex
	// changed makes placePeriodically run before its next tick.
	changed wait.Signal
	// changelogAges holds the age limit that this planner has given each table's changelog
	// stream. changeMu guards it.
	changelogAges map[messages.TableID]time.Duration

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

// changeReadyTable is changeTable for a table that must exist and be ready.
func (l *leader) changeReadyTable(ctx context.Context, name messages.TableName, change func(*messages.Table, uint64) error) (messages.Table, error) {
	defer l.tableCatalog.changed.Set()
	return l.changeTable(ctx, name, func(table *messages.Table, revision uint64) error {
		if table.State != messages.TableReady {
			return catalog.NoSuchTable(name)
		}
		return change(table, revision)
	})
}

// createTable creates a hosted table, or finishes an earlier attempt with the same definition. The
// table's buckets get their leaders in services/planner/hosting.go.
func (l *leader) createTable(ctx context.Context, req messages.CreateTableRequest) (messages.Table, error) {
	if err := checkDefinition(req); err != nil {
		return messages.Table{}, err
	}
	if err := catalog.CheckPayload(req.Options, l.clusterState.Conn().MaxPayload()); err != nil {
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
		case table.Buckets != req.Buckets || !slices.Equal(table.Key, req.Key):
			return store.Errorf(store.CodeInvalid, "table %s exists with other buckets or another key, which cannot change; choose another name", req.TableName)
		case !slices.Equal(table.Columns, req.Columns) || !sameOptions(table.Options, req.Options):
			return store.WithRemedy(store.Errorf(store.CodeInvalid, "table %s exists with other columns or options; choose another name, or change it", req.TableName),
				store.Remedy{Kind: store.RemedyAlterTable})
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

// These limit the bytes of a table's options, and of its whole definition as JSON. They keep a
// definition within a reply of the smallest size that a NATS server may allow.
const (
	maxOptionsSize    = 6 << 10
	maxDefinitionSize = 56 << 10
)

// checkDefinition returns an error if the request's name, bucket count, options or columns
// are invalid.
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
	if size := jsonSize(req); size > maxDefinitionSize {
		return store.Errorf(store.CodeInvalid, "the definition has %d bytes as JSON; use at most %d, with fewer columns or shorter names", size, maxDefinitionSize)
	}
	_, err := catalog.Define(messages.Table{CreateTableRequest: req})
	return err
}

// jsonSize returns the size of a value that can always be encoded.
func jsonSize[T any](value T) int {
	data, _ := codec.JSON(value)
	return len(data)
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
		err = l.tableCatalog.PutPartition(ctx, catalog.Partition{Table: table.ID})
	}
	// After a conflict, an earlier attempt has created the unnamed partition.
	if err == nil || errors.Is(err, kv.ErrConflict) {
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
