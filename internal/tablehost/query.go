package tablehost

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// queryWaitTimeout is how long a query waits before its sender is asked to repeat it.
	queryWaitTimeout = service.PollInterval * 3 / 4
	// pageTimeout bounds the reading of one page.
	pageTimeout = time.Minute
)

var (
	errBehind   = store.Errorf(store.CodeBusy, "the bucket's leader is catching up")
	errTooLarge = store.Errorf(store.CodeUnsupported, "a row is too large for a reply; raise the NATS server's max_payload")
)

// handleQuery answers, in a new goroutine, a query that pkg/client/call.go has sent.
func (b *bucket) handleQuery(msg *nats.Msg) {
	if b.session.querySlots.Acquire(b.ctx, 1) != nil {
		return
	}
	go func() {
		defer b.session.querySlots.Release(1)
		ctx, cancel := context.WithTimeout(b.ctx, pageTimeout)
		defer cancel()
		var answer catalog.Answer
		query, err := catalog.Decode[catalog.Query](msg.Data)
		if err == nil {
			err = b.use(ctx, func(ctx context.Context, t *term) error { return t.answer(ctx, query, &answer) })
		}
		// A replaced leader stays silent: its successor has the query too.
		if errors.Is(err, errDeposed) || !b.session.lease.Held() {
			return
		}
		if err != nil {
			// A commit that the end of its term has cut short is repeated in the next term.
			answer = catalog.Answer{Error: messages.ErrorOf(err), Final: answer.Final && !errors.Is(err, errStarting)}
		}
		err = respond(msg, answer)
		if errors.Is(err, nats.ErrMaxPayload) {
			err = respond(msg, catalog.Answer{Error: messages.ErrorOf(errTooLarge)})
		}
		b.failures.Note(ctx, "cannot reply", err)
	}()
}

func respond(msg *nats.Msg, answer catalog.Answer) error {
	data, err := catalog.Encode(answer)
	if err != nil {
		return err
	}
	return msg.Respond(data)
}

// answer fills a with the answer to q. It returns errBehind if that needs a longer wait
// than queryWaitTimeout.
func (t *term) answer(ctx context.Context, q catalog.Query, a *catalog.Answer) error {
	waitCtx, cancel := context.WithTimeout(ctx, queryWaitTimeout)
	defer cancel()
	var err error
	switch q.Verb {
	case catalog.Get:
		err = t.read(waitCtx, func(view *mergetree.View) error {
			value, found, err := view.Get(q.Key)
			if found {
				value, err = t.definition.Codec.FromTree(q.Key, value)
				a.Rows = a.Rows.Add(row.Row{Key: q.Key, Value: value})
			}
			return err
		})
	case catalog.Scan, catalog.Range:
		lower := slices.MaxFunc([][]byte{successor(q.Key), q.Lower}, bytes.Compare)
		err = t.read(waitCtx, func(view *mergetree.View) error { return t.fillPage(a, q, view.Scan(ctx, lower, q.Upper)) })
	case catalog.Base:
		err = t.base(ctx, waitCtx, q, a)
	case catalog.Commit:
		var done *round
		done, err = t.rounds.await(waitCtx, q.ID, &t.users, func() (uint64, error) { return t.runRound(q.Round) })
		if err == nil && done.err != nil {
			a.Final = true
			return done.err
		} else if err == nil {
			err = t.awaitPublished(waitCtx, done.changelogRows)
		}
	default:
		err = store.Errorf(store.CodeUnsupported, "this executor does not know the query %.20q; upgrade it", q.Verb)
	}
	if errors.Is(err, context.DeadlineExceeded) && waitCtx.Err() != nil && ctx.Err() == nil {
		return errBehind
	}
	return err
}

// successor returns the smallest key after key.
func successor(key []byte) []byte { return append(key[:len(key):len(key)], 0) }

// fillPage adds rows to a until the query's limit is reached or the reply is full.
func (t *term) fillPage(a *catalog.Answer, q catalog.Query, rows iter.Seq2[row.Row, error]) error {
	room := min(q.Room, catalog.Room(t.session.clusterState.Conn().MaxPayload()))
	count := 0
	for r, err := range rows {
		if err == nil {
			r.Value, err = t.definition.Codec.FromTree(r.Key, r.Value)
		}
		a.More = !a.Rows.Fits(r, room) || count > 0 && count == q.Limit
		if err != nil || a.More {
			return err
		}
		a.Rows = a.Rows.Add(r)
		count++
	}
	return nil
}

// base answers with a page of the snapshot from which a reader of the changelog starts.
func (t *term) base(ctx, waitCtx context.Context, q catalog.Query, a *catalog.Answer) error {
	// A replaced leader's snapshot could be older than rows that are in the stream.
	if q.Snapshot == catalog.Latest {
		if err := t.catchUp(waitCtx); err != nil {
			return err
		}
	}
	commit, id, _, err := t.pins.hold(q.ID, q.Snapshot, false)
	if err == nil {
		_, a.ChangelogRows = commit.Snapshot.Changelog()
		err = t.awaitPublished(waitCtx, a.ChangelogRows)
	}
	if err == nil {
		err = t.fillPage(a, q, commit.Base(ctx, successor(q.Key)))
	}
	if err != nil {
		return err
	}
	_, a.Snapshot, a.Published, err = t.pins.hold(q.ID, id, !a.More)
	return err
}

// runRound commits all acknowledged writes, after the compaction that kind asks for. It
// returns how many rows the changelog has with them.
func (t *term) runRound(kind messages.Round) (changelogRows uint64, err error) {
	err = t.catchUp(t.ctx)
	if writer := t.tree.Writer(); err == nil && kind != "" {
		// A full compaction that is running may have begun before those writes.
		for err = store.CodeBusy; errors.Is(err, store.CodeBusy); {
			if err = writer.Sync(t.ctx); err == nil {
				err = writer.Compact(t.ctx, kind == messages.FullRound)
			}
		}
		if err == nil {
			err = writer.Sync(t.ctx)
		}
	}
	if err == nil {
		_, err = t.commit(t.ctx, nil)
	}
	return t.pins.changelogRowCount(), err
}

// rounds are the commits that were asked for. Each may outlast many queries.
type rounds struct {
	mu  sync.Mutex
	all map[string]*round
}

// round is one requested commit, with its result once done is closed.
type round struct {
	done          chan struct{}
	changelogRows uint64
	err           error
	// ended moves on whenever the round is asked for again.
	ended time.Time
}

const maxRounds = 4096

// await starts work unless the round with this id is known, and waits for the round's
// result.
func (r *rounds) await(ctx context.Context, id string, users *sync.WaitGroup, work func() (uint64, error)) (*round, error) {
	r.mu.Lock()
	maps.DeleteFunc(r.all, func(_ string, old *round) bool { return !old.ended.IsZero() && time.Since(old.ended) > repeatTimeout })
	current := r.all[id]
	if current != nil && !current.ended.IsZero() {
		current.ended = time.Now()
	}
	if current == nil && len(r.all) < maxRounds {
		current = &round{done: make(chan struct{})}
		if r.all == nil {
			r.all = map[string]*round{}
		}
		r.all[id] = current
		users.Go(func() {
			current.changelogRows, current.err = work()
			r.mu.Lock()
			defer r.mu.Unlock()
			current.ended = time.Now()
			close(current.done)
		})
	}
	r.mu.Unlock()
	if current == nil {
		return nil, errBehind
	}
	select {
	case <-current.done:
		return current, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
