package client

import (
	"context"
	"errors"
	"iter"
	"math"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

// ChangelogOptions say where a changelog starts and ends. By default it starts with the
// latest snapshots' rows, as inserts, and ends with what has been committed.
type ChangelogOptions struct {
	// Partition, if set, keeps only that one. It must exist, unless Follow waits for it.
	Partition string
	// Unnamed keeps only the unnamed partition.
	Unnamed bool
	// FromStart replays the rows that the stream still has, in place of the snapshots.
	FromStart bool
	// After, if set, resumes after the row that had this Position.
	After string
	// Follow waits for more rows at the end.
	Follow bool
	// Consumer, if set, is a name under which the cluster keeps the reader's position, and the
	// changes that it has not read. FromStart and After then apply only to a new consumer.
	Consumer string
}

// Changes is consecutive rows of a changelog, all of one bucket.
type Changes struct {
	Rows []messages.Row
	// Snapshot is set for the rows with which the changelog starts, which are not changes.
	Snapshot bool
	// Published is when the changes entered the stream. It is zero for a snapshot's rows.
	Published time.Time
}

// Changelog returns a table's changes, with no gap or repeat, and in order for each key.
// The rows that stand for the snapshots have no Position but the last: a reader that stops
// before that one has to start again, unless it is a named consumer. If rows that it needs have
// aged out, it fails with store.CodeNotFound. An error ends the sequence.
//
// A named consumer's position advances as for Changes.
func (t *Table) Changelog(ctx context.Context, opts ChangelogOptions) iter.Seq2[messages.Row, error] {
	return func(yield func(messages.Row, error) bool) {
		for changes, err := range t.Changes(ctx, opts) {
			if err != nil {
				yield(messages.Row{}, err)
				return
			}
			for _, each := range changes.Rows {
				if !yield(each, nil) {
					return
				}
			}
		}
	}
}

// Changes is Changelog in batches of up to a megabyte. A named consumer's position moves past a batch
// when the loop goes on from it. A batch at which the loop is left, or the process ends, is therefore
// read again, and none is ever missed. If that batch is of a snapshot, it is read from a newer one, and
// the changes to its keys since the first reading follow.
func (t *Table) Changes(ctx context.Context, opts ChangelogOptions) iter.Seq2[Changes, error] {
	return func(yield func(Changes, error) bool) {
		wanted := true
		r := &changelogReader{Table: t, opts: opts, yield: func(changes Changes) error {
			wanted = yield(changes, nil)
			if !wanted {
				return errStopped
			}
			return nil
		}}
		r.progress.Reads = catalog.Selection{Partition: opts.Partition, Unnamed: opts.Unnamed}
		if err := r.read(ctx); err != nil && wanted {
			yield(Changes{}, err)
		}
	}
}

// errStopped ends a read whose loop has been left.
var errStopped = errors.New("the reader has had enough")

// changelogReader is the state of one call of Changes. It reads the stream that
// internal/tablehost/changelog.go publishes.
type changelogReader struct {
	*Table
	opts   ChangelogOptions
	yield  func(Changes) error
	stream jetstream.Stream
	// progress is how far the reader is. It is stored only for a named consumer. Its position is zero
	// while the oldest row will do, whichever that is by the time it comes.
	progress catalog.Consumer
	// held is the latest of the initial rows. They are held back because the last one gets a position.
	held Changes
}

// read finds the starting position, and yields rows from there on.
func (r *changelogReader) read(ctx context.Context) error {
	if r.opts.FromStart && r.opts.After != "" {
		return store.Errorf(store.CodeInvalid, "a changelog is read either from its start or after a position")
	}
	var end uint64
	err := r.retryRequest(ctx, func(ctx context.Context) (err error) {
		if r.stream, err = r.client.js.Stream(ctx, streams.Changelog(r.id)); err != nil {
			return err
		}
		end, err = r.end(ctx)
		return err
	})
	if err != nil {
		return err
	}
	// The partitions are listed after the end is known, so that
	// a partition made meanwhile has all its rows beyond it.
	partitions, err := r.partitions(ctx)
	if err != nil {
		return err
	}
	if err := r.start(ctx, end); err != nil {
		return err
	}
	if r.progress.Initial != nil {
		if err := r.readInitial(ctx, partitions); err != nil {
			return err
		}
	}
	if r.opts.Follow {
		end = math.MaxUint64
	}
	if err := r.readUntil(ctx, end); err != nil {
		return err
	}
	return r.save(ctx)
}

// start sets the progress from which the reader goes on, given the sequence of the next rows to
// be published.
func (r *changelogReader) start(ctx context.Context, end uint64) (err error) {
	var after catalog.Position
	if r.opts.After != "" {
		if after, err = r.parsePosition(end); err != nil {
			return err
		}
	}
	if r.opts.Consumer != "" {
		if err := r.openConsumer(ctx); err != nil || r.progress.At.Sequence != 0 {
			return err
		}
	}
	r.progress.At = after
	if r.opts.After == "" && !r.opts.FromStart {
		r.progress.At.Sequence = end
		r.progress.Initial = &catalog.Initial{Included: map[string][]uint64{}, Joined: end}
	}
	return r.save(ctx)
}

// partitions returns the partitions whose snapshots the reader needs. A follower may wait for a
// partition that does not exist, and the changes of a dropped one can still be read.
func (r *changelogReader) partitions(ctx context.Context) ([]string, error) {
	if r.opts.Partition != "" && !r.opts.Unnamed {
		p, err := r.readPartition(ctx, r.opts.Partition)
		resumes := r.opts.FromStart || r.opts.After != "" || r.opts.Consumer != ""
		if err != nil || !p.Exists() && (r.opts.Follow || resumes && p.State == catalog.PartitionDropped) {
			return nil, err
		}
	}
	return r.partitionsOf(ctx, r.opts.Partition, r.opts.Unnamed)
}

// emit passes on changes, beyond which the reader's progress has already moved, and then stores that.
func (r *changelogReader) emit(ctx context.Context, changes Changes) error {
	if len(changes.Rows) == 0 {
		if time.Since(r.progress.Updated) < time.Second {
			return nil
		}
		return r.save(ctx)
	}
	if r.progress.Initial != nil && r.opts.Consumer == "" {
		changes, r.held = r.held, changes
		if len(changes.Rows) == 0 {
			return nil
		}
	}
	if err := r.yield(changes); err != nil {
		return err
	}
	return r.save(ctx)
}

// retryRequest runs short JetStream requests with a timeout, and retries them.
func (r *changelogReader) retryRequest(ctx context.Context, ask func(context.Context) error) error {
	return r.client.retry(ctx, func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		return r.unlessDropped(ctx, ask(attemptCtx))
	})
}

// unlessDropped returns err, unless err has no code and the table has been dropped. Then
// it reports the drop.
func (r *changelogReader) unlessDropped(ctx context.Context, err error) error {
	if _, coded := errors.AsType[store.Code](err); err != nil && !coded {
		if dropped := r.checkNotDropped(ctx); dropped != nil {
			return dropped
		}
	}
	return err
}
