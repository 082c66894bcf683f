package tablehost

import (
	"context"
	"errors"
	"iter"
	"maps"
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
	// patience is how long a query waits before its sender is told to ask again.
	patience = service.PollInterval * 3 / 4
	// pageTimeout bounds the reading of one page.
	pageTimeout = time.Minute
)

var (
	errBehind   = store.Errorf(store.CodeBusy, "the bucket's leader is catching up")
	errTooLarge = store.Errorf(store.CodeUnsupported, "a row is too large for a reply; raise the NATS server's max_payload")
)

func (b *bucket) hear(msg *nats.Msg) {
	select {
	case b.queries <- struct{}{}:
	case <-b.ctx.Done():
		return
	}
	go func() {
		defer func() { <-b.queries }()
		ctx, cancel := context.WithTimeout(b.ctx, pageTimeout)
		defer cancel()
		var answer catalog.Answer
		query, err := catalog.Decode[catalog.Query](msg.Data)
		if err == nil {
			err = b.use(ctx, func(ctx context.Context, t *term) error { return t.answer(ctx, query, &answer) })
		}
		// A replaced leader stays silent: its successor has the query too.
		if errors.Is(err, errDeposed) || !b.lease.Held() {
			return
		}
		if err != nil {
			answer = catalog.Answer{Error: messages.ErrorOf(err), Final: answer.Final}
		}
		if err = respond(msg, answer); errors.Is(err, nats.ErrMaxPayload) {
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

func (t *term) answer(ctx context.Context, q catalog.Query, a *catalog.Answer) error {
	briefly, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var err error
	switch q.Verb {
	case catalog.Get:
		err = t.read(briefly, func(view *mergetree.View) error {
			value, found, err := view.Get(q.Key)
			if found {
				value, err = t.codec.FromTree(value)
				a.Rows = a.Rows.Add(row.Row{Key: q.Key, Value: value})
			}
			return err
		})
	case catalog.Scan:
		err = t.read(briefly, func(view *mergetree.View) error { return t.fill(a, q, view.Scan(ctx, successor(q.Key), nil)) })
	case catalog.Base:
		err = t.base(ctx, briefly, q, a)
	case catalog.Commit:
		var done *round
		done, err = t.rounds.await(briefly, q.ID, &t.users, func() (uint64, error) { return t.round(q.Round) })
		if err == nil && done.err != nil {
			a.Final = true
			return done.err
		} else if err == nil {
			err = t.awaitPublished(briefly, done.told)
		}
	default:
		err = store.Errorf(store.CodeUnsupported, "this executor does not know the query %.20q; upgrade it", q.Verb)
	}
	if errors.Is(err, context.DeadlineExceeded) && briefly.Err() != nil && ctx.Err() == nil {
		return errBehind
	}
	return err
}

func successor(key []byte) []byte { return append(key[:len(key):len(key)], 0) }

// fill makes a page of the first rows.
func (t *term) fill(a *catalog.Answer, q catalog.Query, rows iter.Seq2[row.Row, error]) error {
	room, count := min(q.Room, catalog.Room(t.clusterState.Conn().MaxPayload())), 0
	for r, err := range rows {
		if err == nil {
			r.Value, err = t.codec.FromTree(r.Value)
		}
		if a.More = !a.Rows.Fits(r, room) || count > 0 && count == q.Limit; err != nil || a.More {
			return err
		}
		a.Rows, count = a.Rows.Add(r), count+1
	}
	return nil
}

func (t *term) base(ctx, briefly context.Context, q catalog.Query, a *catalog.Answer) error {
	// A replaced leader's snapshot could be older than rows that are in the stream.
	if q.Snapshot == catalog.Latest {
		if err := t.catchUp(briefly); err != nil {
			return err
		}
	}
	commit, id, _, err := t.pins.hold(q.ID, q.Snapshot, false)
	if err == nil {
		_, a.Told = commit.Snapshot.Changelog()
		err = t.awaitPublished(briefly, a.Told)
	}
	if err == nil {
		err = t.fill(a, q, commit.Base(ctx, successor(q.Key)))
	}
	if err != nil {
		return err
	}
	_, a.Snapshot, a.Published, err = t.pins.hold(q.ID, id, !a.More)
	return err
}

// round commits all acknowledged writes, and gives the length of the changelog with them.
func (t *term) round(kind messages.Round) (told uint64, err error) {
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
	return t.pins.told(), err
}

// rounds are the commits that were asked for. Each may outlast many queries.
type rounds struct {
	mu  sync.Mutex
	all map[string]*round
}

type round struct {
	done chan struct{}
	told uint64
	err  error
	// ended moves on whenever the round is asked for again.
	ended time.Time
}

const maxRounds = 4096

func (r *rounds) await(ctx context.Context, id string, users *sync.WaitGroup, work func() (uint64, error)) (*round, error) {
	r.mu.Lock()
	maps.DeleteFunc(r.all, func(_ string, old *round) bool { return !old.ended.IsZero() && time.Since(old.ended) > repeatFor })
	current := r.all[id]
	if current != nil && !current.ended.IsZero() {
		current.ended = time.Now()
	}
	if current == nil && len(r.all) < maxRounds {
		if current = (&round{done: make(chan struct{})}); r.all == nil {
			r.all = map[string]*round{}
		}
		r.all[id] = current
		users.Go(func() {
			current.told, current.err = work()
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
