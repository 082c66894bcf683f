package planner

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// addConsumer creates a named consumer, unless it exists. When it replies, the changelog no longer
// ages out ahead of that consumer. The reader, in pkg/client/consumer.go, stores its own position.
func (l *leader) addConsumer(ctx context.Context, req messages.ConsumerRequest) (messages.ConsumerRequest, error) {
	if err := req.Validate(); err != nil {
		return req, err
	}
	reads := catalog.Selection{Partition: req.Partition.Partition, Unnamed: req.Unnamed}
	if reads.Partition != "" && reads.Unnamed {
		return req, store.Errorf(store.CodeInvalid, "ask for a named partition or for the unnamed one, not both")
	}
	_, err := l.changeReadyTable(ctx, req.TableName, func(table *messages.Table, _ uint64) error {
		known, err := l.tableCatalog.Consumer(ctx, table.ID, req.Consumer)
		if err == nil && known.Name == "" {
			err = l.createConsumer(ctx, *table, catalog.Consumer{
				Table: table.ID, Name: req.Consumer, Reads: reads, Updated: time.Now(), Revision: known.Revision,
			})
		}
		if err != nil {
			return err
		}
		return l.limitChangelogAge(ctx, *table)
	})
	return req, err
}

// createConsumer stores a new consumer, unless its table has too many.
func (l *leader) createConsumer(ctx context.Context, table messages.Table, consumer catalog.Consumer) error {
	return l.tableCatalog.inspect(ctx, func(m *catalog.Mirror) error {
		if len(m.Consumers(table.ID)) >= messages.MaxConsumers {
			return store.WithRemedy(store.Errorf(store.CodeInvalid, "table %s has %d consumers, which is the limit; delete one", table.TableName, messages.MaxConsumers),
				store.Remedy{Kind: store.RemedyDeleteConsumer})
		}
		_, err := l.tableCatalog.PutConsumer(ctx, consumer)
		return err
	})
}

// dropConsumer deletes a consumer. A reader that still uses it fails when it next stores its position.
func (l *leader) dropConsumer(ctx context.Context, req messages.ConsumerRequest) (messages.ConsumerRequest, error) {
	if err := req.Validate(); err != nil {
		return req, err
	}
	_, err := l.changeReadyTable(ctx, req.TableName, func(table *messages.Table, _ uint64) error {
		for attempt := 1; ; attempt++ {
			consumer, err := l.tableCatalog.Consumer(ctx, table.ID, req.Consumer)
			if err != nil {
				return err
			}
			if consumer.Name == "" {
				return catalog.NoSuchConsumer(req.TableName, req.Consumer)
			}
			// A conflict is its reader storing a position.
			if err := l.tableCatalog.DeleteConsumer(ctx, consumer); !errors.Is(err, kv.ErrConflict) || attempt == 5 {
				return err
			}
		}
	})
	return req, err
}

// consumerStatuses measures the lag of a table's consumers.
func (l *leader) consumerStatuses(ctx context.Context, id messages.TableID, consumers []catalog.Consumer) ([]messages.ConsumerStatus, error) {
	if len(consumers) == 0 {
		return nil, nil
	}
	changelog, err := kv.OpenStream(ctx, l.clusterState.JS, streams.Changelog(id))
	if err != nil {
		return nil, err
	}
	statuses := make([]messages.ConsumerStatus, len(consumers))
	var measuring errgroup.Group
	measuring.SetLimit(8)
	for i, c := range consumers {
		measuring.Go(func() error {
			unread, err := catalog.UnreadAfter(ctx, changelog, id, c.Reads, c.At)
			started := c.At != catalog.Position{}
			statuses[i] = messages.ConsumerStatus{
				Name: c.Name, Partition: c.Reads.Partition, Unnamed: c.Reads.Unnamed, Updated: c.Updated.UTC(),
				Lag: int64(unread.Rows), Oldest: unread.Oldest.UTC(), Lost: unread.Lost && started,
			}
			if started && c.Initial == nil {
				statuses[i].Position = c.At.Text(id)
			}
			return err
		})
	}
	return statuses, measuring.Wait()
}
