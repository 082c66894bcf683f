package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// maxParallelBuckets is how many buckets one call works on at a time.
const maxParallelBuckets = 32

// tableSubjects are the beginnings of all that a table's calls publish to.
var tableSubjects = []string{"tamp.log.", "tamp.bucket.", "$KV." + streams.Tables, "$JS.API.STREAM.", "$JS.API.CONSUMER.CREATE." + streams.Changelog("")}

// Table reads and writes one hosted table. It is safe for concurrent use, and needs no
// closing. Its calls ride out a failover, and need a planner only to create a partition or to
// start a named consumer.
type Table struct {
	client       *Client
	tableCatalog catalog.Catalog
	name         messages.TableName
	id           messages.TableID
	buckets      int
	// definition is replaced when the table turns out to have been altered.
	definition atomic.Pointer[catalog.Definition]
	// partitions holds, by name, when each partition was last seen to take writes.
	partitions sync.Map
}

// Table opens a hosted table.
func (c *Client) Table(ctx context.Context, name messages.TableName) (*Table, error) {
	tableCatalog, definition, err := c.lookUp(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case definition.State == messages.TableDropping:
		return nil, catalog.Dropped(name)
	case definition.State != messages.TableReady:
		return nil, store.Errorf(store.CodeNotFound, "table %s is still being created; create it again to wait for that", name)
	}
	t := &Table{client: c, tableCatalog: tableCatalog, name: name, id: definition.ID, buckets: definition.Buckets}
	if err := t.define(definition); err != nil {
		return nil, err
	}
	return t, nil
}

// define makes record the definition against which rows are checked.
func (t *Table) define(record messages.Table) error {
	definition, err := catalog.Define(record)
	if err != nil {
		return store.Errorf(store.CodeUnsupported, "table %s needs a newer client: %w", t.name, err)
	}
	t.definition.Store(definition)
	return nil
}

// redefine reads the table's definition again, and reports whether it is newer than known.
func (t *Table) redefine(ctx context.Context, known *catalog.Definition) bool {
	record, _, err := t.tableCatalog.Table(ctx, t.name)
	return err == nil && record.ID == t.id && record.Version > known.Version && t.define(record) == nil
}

// lookUp opens the catalog and reads a table's definition.
func (c *Client) lookUp(ctx context.Context, name messages.TableName) (tableCatalog catalog.Catalog, table messages.Table, err error) {
	if err := name.Validate(); err != nil {
		return tableCatalog, table, err
	}
	err = c.retry(ctx, func() (err error) {
		if tableCatalog, err = catalog.OpenCatalog(ctx, c.js); err == nil {
			table, _, err = tableCatalog.Table(ctx, name)
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) || err == nil && table.ID == "" {
			return catalog.NoSuchTable(name)
		}
		return err
	})
	return tableCatalog, table, err
}

// retry repeats an attempt through a failover, and for as long as the other side answers
// that it is busy. An error with any other code than CodeUnavailable is final.
func (c *Client) retry(ctx context.Context, attempt func() error) error {
	since := time.Now()
	backoff := wait.Backoff{First: time.Millisecond, Max: 200 * time.Millisecond}
	for {
		if err := provision.CheckVersion(c.js.Conn()); err != nil {
			return err
		}
		refused := c.refusals()
		err := attempt()
		code, coded := errors.AsType[store.Code](err)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		}
		switch refusal := refused.of(tableSubjects...); {
		case code == store.CodeBusy:
			since = time.Now()
		case coded && code != store.CodeUnavailable:
			return cmp.Or(c.diskFailureBehind(ctx, err), err)
		case refusal != nil:
			return refusal
		case time.Since(since) > failoverTimeout || c.js.Conn().IsClosed() || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
			return store.Errorf(store.CodeUnavailable, "%w", err)
		}
		if failure := c.diskFailure(ctx); failure != nil {
			return failure
		}
		if err := backoff.Sleep(ctx); err != nil {
			return err
		}
	}
}

// Definition is the table as it was when it was opened. A write whose row does not fit that reads
// it again, so a column can be used as soon as it has been added.
func (t *Table) Definition() messages.Table { return t.definition.Load().Table }

// checkNotDropped fails if the table is known to have been dropped.
func (t *Table) checkNotDropped(ctx context.Context) error {
	now, _, err := t.tableCatalog.Table(ctx, t.name)
	if err == nil && (now.ID != t.id || now.State == messages.TableDropping) {
		return catalog.Dropped(t.name)
	}
	return nil
}

// bucketOf returns the bucket that holds a key.
func (t *Table) bucketOf(partition string, key []byte) catalog.Bucket {
	return catalog.Bucket{Table: t.id, Partition: partition, Index: catalog.IndexOf(key, t.buckets)}
}

// ask sends a query to the bucket's leader, which handles it in
// internal/tablehost/query.go, and repeats it until it is answered.
func (t *Table) ask(ctx context.Context, b catalog.Bucket, query catalog.Query) (answer catalog.Answer, err error) {
	data, err := catalog.Encode(query)
	if err != nil {
		return answer, err
	}
	// A frozen leader shows only as silence, and a page can be slow to read.
	timeout := 1500 * time.Millisecond
	longest := 2 * time.Second
	if query.Room > 0 {
		longest = 20 * time.Second
	}
	start := time.Now()
	err = t.client.retry(ctx, func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		reply, err := t.client.js.Conn().RequestWithContext(attemptCtx, b.LeaderSubject(), data)
		if !errors.Is(err, nats.ErrNoResponders) && err != nil {
			timeout = min(timeout*5/4, longest)
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			return store.Errorf(store.CodeInvalid, "the key is too long: %w", err)
		}
		if err != nil {
			return t.noAnswerError(ctx, b, time.Since(start))
		}
		answer, err = catalog.Decode[catalog.Answer](reply.Data)
		if err == nil && answer.Error != nil && !answer.Final {
			return answer.Error
		}
		start = time.Now()
		return err
	})
	if err == nil && answer.Error != nil {
		err = answer.Error
	}
	return answer, err
}

// noAnswerError returns the error for a query that has had no answer for the time waited.
func (t *Table) noAnswerError(ctx context.Context, b catalog.Bucket, waited time.Duration) error {
	if err := t.checkNotDropped(ctx); err != nil {
		return err
	}
	if b.Partition != "" {
		if p, err := t.tableCatalog.Partition(ctx, t.id, b.Partition); err == nil && p.State == catalog.PartitionDropped {
			t.partitions.Delete(b.Partition)
			return catalog.DroppedPartition(t.name, b.Partition)
		}
	}
	name := b.Named(t.name)
	if waited > startTimeout && !t.tableHostExpected(ctx, b) {
		return store.WithRemedy(store.Errorf(store.CodeNotFound, "no executor hosts tables, so bucket %s cannot be read; start one", name),
			store.Remedy{Kind: store.RemedyStartExecutor})
	}
	return store.WithRemedy(store.Errorf(store.CodeUnavailable, "no executor answers for bucket %s", name),
		store.Remedy{Kind: store.RemedySeeTable})
}

// tableHostExpected reports whether the bucket has ever had a leader, or a table host is
// up that could lead it.
func (t *Table) tableHostExpected(ctx context.Context, b catalog.Bucket) bool {
	if head, err := t.tableCatalog.Head(ctx, b); err != nil || head.Leader != "" {
		return true
	}
	cluster, err := kv.Open(ctx, t.client.js, streams.Cluster)
	if err != nil {
		return true
	}
	hosts, err := cluster.Keys(ctx, state.HostLeases)
	return err != nil || len(hosts) > 0
}

// Commit makes each bucket of a partition confirm a snapshot of all acknowledged writes
// and publish its changelog. An empty partition means the whole table. A round that is not
// empty compacts the buckets first. Commit returns the number of buckets.
func (t *Table) Commit(ctx context.Context, partition string, round messages.Round) (int, error) {
	if round != "" && round != messages.FullRound && round != messages.MinorRound {
		return 0, store.Errorf(store.CodeInvalid, "unknown compaction %.20q; use full or minor", round)
	}
	partitions, err := t.partitionsOf(ctx, partition, false)
	if err != nil {
		return 0, err
	}
	buckets := catalog.Buckets(t.Definition(), partitions...)
	query := catalog.Query{Verb: catalog.Commit, ID: rand.Text(), Round: round}
	return len(buckets), inParallel(ctx, buckets, func(ctx context.Context, b catalog.Bucket) error {
		if _, err := t.ask(ctx, b, query); !errors.Is(err, catalog.ErrPartitionDropped) {
			return err
		}
		return nil
	})
}

// inParallel runs work for each item, at most maxParallelBuckets at once, and returns the
// first error.
func inParallel[T any](ctx context.Context, items []T, work func(context.Context, T) error) error {
	if len(items) == 1 {
		return work(ctx, items[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallelBuckets)
	for _, item := range items {
		group.Go(func() error { return work(ctx, item) })
	}
	return group.Wait()
}
