package planner

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/endpoint"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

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
	var heads []catalog.Head
	var consumers []catalog.Consumer
	var stores catalog.Stores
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
		heads = m.HeadsOf(table)
		consumers = m.Consumers(table.ID)
		stores = maps.Clone(m.Stores)
		return nil
	})
	if err != nil {
		return status, err
	}
	// The size stays unknown if the stream does not answer. A stream that is being created or deleted
	// often does not, so it is not asked.
	if status.State == messages.TableReady {
		if changelog, err := kv.OpenStream(ctx, l.clusterState.JS, status.ChangelogStream); err == nil {
			status.ChangelogBytes = int64(changelog.CachedInfo().State.Bytes)
		}
	}
	if req.From == 0 && status.State == messages.TableReady {
		if status.Consumers, err = l.consumerStatuses(ctx, status.ID, consumers); err != nil {
			return status, err
		}
	}
	page := endpoint.NewPage[messages.HostedStatus](l.clusterState.Conn(), jsonSize(status))
	for i := req.From; i < len(heads) && status.Next == 0; i++ {
		if len(hosts) == 0 {
			heads[i].Problem = "no executor that hosts tables is up"
		} else if !stores.AnyReads(hosts, heads[i]) {
			heads[i].Problem = "its snapshot is in " + heads[i].Latest().Store + ", which no executor that is up reads; give all the same snapshot store"
		}
		if !page.Add(heads[i].Status()) {
			status.Next = i
		}
	}
	status.Hosted = page.Items
	return status, nil
}
