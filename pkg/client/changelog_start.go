package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// parsePosition reads the option After, which must not be beyond the sequence end.
func (r *changelogReader) parsePosition(end uint64) (at catalog.Position, err error) {
	given := strings.ToUpper(strings.TrimSpace(r.opts.After))
	id, rest, _ := strings.Cut(given, "-")
	_, err = fmt.Sscanf(rest, "%d-%d", &at.Sequence, &at.Row)
	switch {
	case err == nil && len(id) == len(r.id) && id != string(r.id):
		return at, store.Errorf(store.CodeNotFound, "position %s is of another table, or of one that was dropped; start without it", given)
	case err != nil || at.Text(r.id) != given || at.Sequence == 0 || at.Row < 0:
		return at, r.noPosition()
	case at.Sequence > end, at.Sequence == end && at.Row > 0:
		return at, store.Errorf(store.CodeNotFound, "the changelog has not reached position %s", given)
	}
	return at, nil
}

func (r *changelogReader) noPosition() error {
	return store.Errorf(store.CodeInvalid, "%.60q is not a position; give the field `position` of a changelog row", r.opts.After)
}

// readInitial emits each bucket's base, and then the changes that bring all buckets to one place
// in the stream, from which a single position can tell the rest.
func (r *changelogReader) readInitial(ctx context.Context, partitions []string) error {
	initial := r.progress.Initial
	partitions, err := r.withChanged(ctx, partitions)
	if err != nil {
		return err
	}
	for _, b := range catalog.Buckets(r.Definition(), partitions...) {
		order := b.Compare(initial.Bucket)
		if initial.Done || order < 0 {
			continue
		}
		if order > 0 {
			initial.Bucket = b
			initial.Key = nil
		}
		if err := r.readBase(ctx); err != nil {
			return err
		}
	}
	initial.Done = true
	if err := r.readUntil(ctx, initial.Joined); err != nil {
		return err
	}
	r.progress.Initial = nil
	if last := len(r.held.Rows) - 1; last >= 0 {
		r.held.Rows[last].Position = r.progress.At.Text(r.id)
		return r.yield(r.held)
	}
	return r.save(ctx)
}

// withChanged adds to partitions those that have changes ahead of the reader. One of them may have
// been dropped since, and the reader must not report the deletes of rows that it has never reported.
func (r *changelogReader) withChanged(ctx context.Context, partitions []string) ([]string, error) {
	err := r.client.retry(ctx, func() error {
		for cursor, err := range catalog.CursorsAfter(ctx, r.stream, r.id, r.progress.Reads, r.progress.At) {
			if err != nil {
				return r.unlessDropped(ctx, err)
			}
			if b, ok := catalog.BucketOfChangelog(cursor.Subject); ok {
				partitions = append(partitions, b.Partition)
			}
		}
		return nil
	})
	slices.Sort(partitions)
	return slices.Compact(partitions), err
}

// emptyBase returns the base of a bucket whose partition has been dropped, which has no rows and
// includes all of its changes. It reports false if the partition has been created again.
func (r *changelogReader) emptyBase(ctx context.Context, b catalog.Bucket) (base catalog.Answer, dropped bool, err error) {
	err = r.retryRequest(ctx, func(ctx context.Context) error {
		before, err := r.tableCatalog.PeekPartition(ctx, r.id, b.Partition)
		if err != nil {
			return err
		}
		cursor, err := kv.Last(ctx, r.stream, b.CursorSubject())
		if err != nil {
			return err
		}
		base.ChangelogRows, _ = strconv.ParseUint(string(cursor.Value), 10, 64) // Without a cursor it is zero.
		base.Published = cursor.Revision
		after, err := r.tableCatalog.Partition(ctx, r.id, b.Partition)
		dropped = !after.Exists() && after.Revision == before.Revision
		return err
	})
	return base, dropped, err
}

// readBase emits the rows of the current bucket's base that follow the last key read. If the leader
// no longer holds the snapshot, as after a failover, it goes on in the latest one.
func (r *changelogReader) readBase(ctx context.Context) error {
	initial := r.progress.Initial
	latest := func() catalog.Query {
		return catalog.Query{Verb: catalog.Base, ID: rand.Text(), Snapshot: catalog.Latest, Room: pageSize, Key: initial.Key}
	}
	p := pager{table: r.Table, bucket: initial.Bucket, query: latest()}
	for more := true; more; {
		err := p.fetch(ctx)
		if errors.Is(err, store.CodeNotFound) && p.query.Snapshot != catalog.Latest {
			p.query = latest()
			continue
		}
		if err == nil && p.dropped {
			p.answer, p.dropped, err = r.emptyBase(ctx, p.bucket)
			if err == nil && !p.dropped {
				p.query = latest()
				continue
			}
		}
		if err != nil {
			return err
		}
		if err := r.saveUnconfirmed(ctx, &p); err != nil {
			return err
		}
		more = p.answer.More
		initial.Include(p.answer.ChangelogRows)
		initial.Joined = max(initial.Joined, p.answer.Published+1)
		initial.Key = p.query.Key
		rows := make([]messages.Row, len(p.rows))
		for i := range rows {
			if rows[i], err = p.row(i); err != nil {
				return err
			}
		}
		if err := r.emit(ctx, Changes{Rows: rows, Snapshot: true}); err != nil {
			return err
		}
	}
	return nil
}

// saveUnconfirmed records that a named consumer is about to hand on a page. The next save takes that back.
func (r *changelogReader) saveUnconfirmed(ctx context.Context, p *pager) error {
	if r.opts.Consumer == "" || len(p.rows) == 0 {
		return nil
	}
	initial := r.progress.Initial
	earlier := initial.Unconfirmed
	defer func() { initial.Unconfirmed = earlier }()
	initial.Unconfirmed = initial.WithUnconfirmed(p.query.Key, p.answer.ChangelogRows)
	return r.save(ctx)
}

// wasInSnapshot reports whether a bucket's change with the given number was included in the
// snapshot from which its key was read.
func (r *changelogReader) wasInSnapshot(b catalog.Bucket, number uint64, key string) (bool, error) {
	if r.progress.Initial == nil {
		return false, nil
	}
	stored, err := r.definition.Load().Schema.EncodeKey(key)
	return number < r.progress.Initial.IncludedFor(b, stored), err
}
