package client

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// RowError is the refusal of a write because of one row. Its code is store.CodeInvalid.
type RowError struct {
	// Index is the row's place among those given, from 0.
	Index int
	Cause error
}

// Error names the row and the cause.
func (e *RowError) Error() string { return fmt.Sprintf("row %d: %v", e.Index+1, e.Cause) }

// Unwrap returns the cause, which carries the error's code.
func (e *RowError) Unwrap() error { return e.Cause }

// Write adds rows, and gives how many were acknowledged. Those are never lost, and the
// rows of one key keep their order. If a row is invalid, none is written and the error is
// a *RowError; after another error, more rows than were acknowledged may be.
//
// A bucket that is behind makes Write wait, for as long as ctx allows.
func (t *Table) Write(ctx context.Context, rows ...messages.Row) (int, error) {
	return t.WriteOnce(ctx, rand.Text(), rows...)
}

// WriteOnce is Write under an id of the caller's. Repeated with the same id and rows
// within a minute, it writes none of them twice.
func (t *Table) WriteOnce(ctx context.Context, id string, rows ...messages.Row) (int, error) {
	writes, err := t.prepare(ctx, rows)
	if err != nil {
		return 0, err
	}
	partitions := namedPartitions(writes)
	if err := t.ensurePartitions(ctx, partitions, time.Now().Add(-partitionTrust)); err != nil {
		return 0, err
	}
	var written atomic.Int64
	err = inParallel(ctx, writes, func(ctx context.Context, p *bucketWrite) error {
		subject := p.bucket.LogSubject()
		name := sha256.Sum256([]byte(subject + " " + id))
		// The batches go one at a time, so that a repeat cannot overtake the next.
		for i, batch := range p.batches {
			if err := t.publish(ctx, subject, fmt.Sprintf("%.16x-%d-%x", name, i, crc32.ChecksumIEEE(batch)), batch); err != nil {
				return err
			}
			written.Add(p.counts[i])
		}
		return nil
	})
	if err == nil {
		// A partition that was dropped meanwhile is created again, or nobody would read its log.
		err = t.ensurePartitions(ctx, partitions, time.Now().Add(partitionTrust))
	}
	return int(written.Load()), err
}

// Delete removes keys from a partition, as a Write of a -D row for each does. It is no error if
// the table lacks a key.
func (t *Table) Delete(ctx context.Context, partition string, keys ...string) (int, error) {
	t.redefine(ctx, t.definition.Load())
	if err := t.definition.Load().Parsed.CheckDeleteByKey(); err != nil {
		return 0, err
	}
	rows := make([]messages.Row, len(keys))
	for i, key := range keys {
		rows[i] = messages.Row{Kind: row.Delete, Key: key, Partition: partition}
	}
	if err := t.Check(rows...); err != nil {
		return 0, err
	}
	// A write would create the partition.
	if _, err := t.partitionsOf(ctx, partition, partition == ""); err != nil {
		return 0, err
	}
	return t.Write(ctx, rows...)
}

// Check returns the *RowError that Write would, by the table's Definition, and writes nothing.
func (t *Table) Check(rows ...messages.Row) error {
	_, err := t.splitByBucket(t.definition.Load(), rows)
	return err
}

// prepare is splitByBucket. If that refuses a row, it tries again with the table's latest definition.
func (t *Table) prepare(ctx context.Context, rows []messages.Row) ([]*bucketWrite, error) {
	known := t.definition.Load()
	writes, err := t.splitByBucket(known, rows)
	if err != nil && t.redefine(ctx, known) {
		return t.splitByBucket(t.definition.Load(), rows)
	}
	return writes, err
}

// namedPartitions lists the partitions of writes, apart from the unnamed one, which always exists.
func namedPartitions(writes []*bucketWrite) []string {
	names := map[string]bool{}
	for _, w := range writes {
		names[w.bucket.Partition] = true
	}
	delete(names, "")
	return slices.Collect(maps.Keys(names))
}

// bucketWrite is the rows of one write that go to one bucket. counts has the number of
// rows in each batch.
type bucketWrite struct {
	bucket  catalog.Bucket
	batches []catalog.Batch
	counts  []int64
}

// splitByBucket converts and validates the rows, and packs them into batches for their buckets.
func (t *Table) splitByBucket(definition *catalog.Definition, rows []messages.Row) (writes []*bucketWrite, _ error) {
	room := catalog.Room(t.client.js.Conn().MaxPayload())
	byBucket := map[catalog.Bucket]*bucketWrite{}
	for i, given := range rows {
		r, err := definition.Codec.ToLog(given, room)
		bucket := t.bucketOf(given.Partition, r.Key)
		p := byBucket[bucket]
		if p == nil && err == nil {
			p = &bucketWrite{bucket: bucket}
			err = messages.Partition{TableName: t.name, Partition: given.Partition}.Validate()
			byBucket[bucket] = p
			writes = append(writes, p)
		}
		if err != nil {
			return nil, &RowError{Index: i, Cause: err}
		}
		if len(p.batches) == 0 || !p.batches[len(p.batches)-1].Fits(r, min(room, catalog.BatchSize)) {
			// The capacity assumes that the remaining rows are like this one, and spread evenly.
			likely := (len(r.Key) + len(r.Value) + 8) * (1 + (len(rows)-i)/t.buckets)
			p.batches = append(p.batches, make(catalog.Batch, 0, min(likely, catalog.BatchSize)))
			p.counts = append(p.counts, 0)
		}
		last := len(p.batches) - 1
		p.batches[last] = p.batches[last].Add(r)
		p.counts[last]++
	}
	return writes, nil
}

// publish appends a batch to a bucket's log, from which internal/tablehost/follow.go
// applies it. It repeats the batch under one id, and gives up well within the time for
// which the stream remembers that id.
func (t *Table) publish(ctx context.Context, subject, id string, batch catalog.Batch) error {
	return t.client.retry(ctx, func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		msg := &nats.Msg{Subject: subject, Data: batch, Header: nats.Header{jetstream.MsgIDHeader: {id}}}
		_, err := t.client.js.PublishMsg(attemptCtx, msg, jetstream.WithRetryAttempts(0))
		if err == nil {
			return nil
		}
		// A full backlog shares its error code with a full stream and a failed disk, which may never pass.
		// Only the text tells them apart.
		if provision.StreamFull(err) && strings.Contains(err.Error(), "maximum messages per subject") {
			return store.CodeBusy
		}
		if dropped := t.checkNotDropped(ctx); dropped != nil {
			return dropped
		}
		return fmt.Errorf("the log of %s takes no writes: %w", t.name, provision.Explain(err))
	})
}
