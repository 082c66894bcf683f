package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/tamp/tamp/internal/cluster/catalog"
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
		if err != nil {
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

// wasInSnapshot reports whether a bucket's change with the given number was included in the
// snapshot from which its key was read.
func (r *changelogReader) wasInSnapshot(b catalog.Bucket, number uint64, key string) (bool, error) {
	if r.progress.Initial == nil {
		return false, nil
	}
	stored, err := r.definition.Load().Schema.EncodeKey(key)
	return number < r.progress.Initial.IncludedFor(b, stored), err
}
