package tablehost

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

var (
	errDeposed  = store.Errorf(store.CodeBusy, "the bucket is moving to another executor")
	errStarting = store.Errorf(store.CodeBusy, "the bucket is being restored")
)

// busyPeriod is how long a failing bucket reports CodeBusy. It outlasts a NATS election,
// so that a job does not fail because a restore ran into one.
const busyPeriod = 20 * time.Second

// bucket is one assignment of a bucket to a session. It lives until the planner moves the
// bucket, its table is dropped or the session ends, and runs one term after another.
type bucket struct {
	session *session

	id catalog.Bucket
	// table is the record with which the bucket began, for the fields that never change.
	table    messages.Table
	assigned uint64
	log      *slog.Logger
	failures service.Failures

	ctx     context.Context
	retire  context.CancelCauseFunc
	retired atomic.Bool
	// wide is set once the table has more than maxPurged buckets.
	wide atomic.Bool
	// wanted is what the catalog last said about the bucket's table and partition.
	wanted atomic.Pointer[wanted]

	mu sync.Mutex
	// term is the term that is serving. While it is nil, problem says why.
	term    *term
	problem error
	// failingSince is when the bucket first failed since it last had a term.
	failingSince time.Time
}

func (s *session) newBucket(ctx context.Context, table messages.Table, head catalog.Head) *bucket {
	b := &bucket{session: s, id: head.Bucket, table: table, assigned: head.Assigned, problem: errStarting}
	b.log = s.log.With("bucket", b.id.Named(table.TableName).String())
	b.failures.Log = b.log
	b.ctx, b.retire = context.WithCancelCause(ctx)
	return b
}

func (b *bucket) path() string { return filepath.Join(b.session.cfg.Dir, b.id.Directory()) }

// run subscribes to the bucket's queries and runs terms until the bucket is retired.
func (b *bucket) run() {
	defer b.retired.Store(true)
	defer b.retire(nil)
	queries, err := b.session.clusterState.Conn().Subscribe(b.id.LeaderSubject(), b.handleQuery)
	if err != nil {
		b.failures.Note(b.ctx, "cannot serve the bucket", err)
		return
	}
	backoff := wait.Backoff{First: service.PollInterval / 10, Max: 5 * time.Second}
	for b.ctx.Err() == nil {
		began := time.Now()
		err := b.lead()
		if time.Since(began) > time.Minute || errors.Is(err, errStarting) {
			backoff.Reset()
		}
		b.setTerm(nil, err)
		if isFailure(err) {
			b.failures.Note(b.ctx, "the bucket does not serve; starting it again", err)
		}
		_ = backoff.Sleep(b.ctx) // The loop condition checks the context.
	}
	service.Unsubscribe(queries)
	// At shutdown the files stay, for the next start.
	if errors.Is(context.Cause(b.ctx), errDeposed) {
		b.log.Info("handed the bucket over")
		b.failures.Note(context.WithoutCancel(b.ctx), "cannot remove the bucket's files", os.RemoveAll(b.path()))
	}
}

// isFailure reports whether a term ended for another reason than a move or a changed definition.
func isFailure(err error) bool { return !errors.Is(err, errDeposed) && !errors.Is(err, errStarting) }

// setTerm records the term that is serving or, if t is nil, the reason why none is.
func (b *bucket) setTerm(t *term, problem error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.term = t
	b.problem = problem
	if t != nil {
		b.failingSince = time.Time{}
	} else if b.failingSince.IsZero() {
		b.failingSince = time.Now()
	}
}

// use runs work in the current term. A term that ends cancels work's context, and waits
// for work to return before it closes the tree.
func (b *bucket) use(ctx context.Context, work func(context.Context, *term) error) error {
	b.mu.Lock()
	t := b.term
	problem := b.problem
	failingSince := b.failingSince
	if t != nil {
		t.users.Add(1)
	}
	b.mu.Unlock()
	if t == nil {
		return b.notServingError(problem, failingSince)
	}
	defer t.users.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	err := work(ctx, t)
	if errors.Is(err, store.CodeDamaged) {
		t.end(err) // the next term checks the local files, and fetches them anew
	}
	if err != nil && errors.Is(context.Cause(t.ctx), errStarting) {
		return errStarting
	}
	if err != nil && t.ctx.Err() != nil {
		return errDeposed
	}
	return err
}

// notServingError returns the error for a call to a bucket that has no term. A temporary
// failure is CodeBusy during busyPeriod, so that callers wait, and CodeUnavailable after
// that.
func (b *bucket) notServingError(problem error, since time.Time) error {
	code := store.CodeOf(problem)
	switch {
	case b.ctx.Err() != nil:
		return errDeposed
	case code == store.CodeBusy:
		return problem
	case code == store.CodeDamaged, code == store.CodeUnsupported:
	case time.Since(since) < busyPeriod:
		code = store.CodeBusy
	default:
		code = store.CodeUnavailable
	}
	return store.Errorf(code, "bucket %s does not serve on %s: %s", b.id.Named(b.table.TableName), b.session.cfg.Name, problem.Error())
}
