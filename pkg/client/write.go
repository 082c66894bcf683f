package client

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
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
	writes, err := t.splitByBucket(rows)
	if err != nil {
		return 0, err
	}
	for _, p := range writes {
		if err := t.ensurePartition(ctx, p.bucket.Partition); err != nil {
			return 0, err
		}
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
	return int(written.Load()), err
}

// bucketWrite is the rows of one write that go to one bucket. counts has the number of
// rows in each batch.
type bucketWrite struct {
	bucket  catalog.Bucket
	batches []catalog.Batch
	counts  []int64
}

// splitByBucket validates the rows, and packs them into batches for their buckets.
func (t *Table) splitByBucket(rows []messages.Row) (writes []*bucketWrite, err error) {
	room := catalog.Room(t.client.js.Conn().MaxPayload())
	byBucket := map[catalog.Bucket]*bucketWrite{}
	var key []byte
	for i, given := range rows {
		key = append(key[:0], given.Key...)
		r := row.Row{Kind: given.Kind, Key: key, Value: given.Value}
		bucket := t.bucketOf(given.Partition, key)
		if err = catalog.CheckSize(r, room); err == nil {
			_, err = t.codec.ToTree(r)
		}
		p := byBucket[bucket]
		if p == nil && err == nil {
			p = &bucketWrite{bucket: bucket}
			err = messages.Partition{TableName: t.definition.TableName, Partition: given.Partition}.Validate()
			byBucket[bucket] = p
			writes = append(writes, p)
		}
		if err != nil {
			return nil, &RowError{Index: i, Cause: err}
		}
		if len(p.batches) == 0 || !p.batches[len(p.batches)-1].Fits(r, min(room, catalog.BatchSize)) {
			// The capacity assumes that the remaining rows are like this one, and spread evenly.
			likely := (len(r.Key) + len(r.Value) + 8) * (1 + (len(rows)-i)/t.definition.Buckets)
			p.batches = append(p.batches, make(catalog.Batch, 0, min(likely, catalog.BatchSize)))
			p.counts = append(p.counts, 0)
		}
		last := len(p.batches) - 1
		p.batches[last] = p.batches[last].Add(r)
		p.counts[last]++
	}
	return writes, nil
}

// ensurePartition asks the planner to create a partition, unless it exists.
func (t *Table) ensurePartition(ctx context.Context, name string) error {
	exists, err := t.hasPartition(ctx, name)
	if exists || err != nil {
		return err
	}
	request := messages.Partition{TableName: t.definition.TableName, Partition: name}
	if _, err = call[messages.Partition](ctx, t.client, messages.SubjectTablePartition, request); err == nil {
		t.partitions.Store(name, true)
	}
	return err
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
		return fmt.Errorf("the log of %s takes no writes: %w", t.definition.TableName, provision.Explain(err))
	})
}
