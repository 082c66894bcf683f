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

// grace outlasts a NATS election, so that a job does not fail of a restore that met one.
const grace = 20 * time.Second

// bucket is one assignment of a bucket to this host. It begins one term after another
// until it is retired.
type bucket struct {
	*session
	id       catalog.Bucket
	table    messages.Table
	assigned uint64
	log      *slog.Logger
	failures service.Failures

	ctx     context.Context
	retire  context.CancelCauseFunc
	retired atomic.Bool
	// wide is set once the table has more than maxPurged buckets.
	wide atomic.Bool

	mu sync.Mutex
	// Without a term, problem says why.
	term    *term
	problem error
	// failing is when the bucket first failed since it last had a term.
	failing time.Time
}

func (s *session) newBucket(ctx context.Context, table messages.Table, head catalog.Head) *bucket {
	b := &bucket{session: s, id: head.Bucket, table: table, assigned: head.Assigned, problem: errStarting}
	b.log = s.svc.Log.With("bucket", b.id.Named(table.TableName).String())
	b.failures.Log = b.log
	b.ctx, b.retire = context.WithCancelCause(ctx)
	return b
}

func (b *bucket) path() string { return filepath.Join(b.cfg.Dir, b.id.Directory()) }

func (b *bucket) run() {
	defer b.retired.Store(true)
	defer b.retire(nil)
	queries, err := b.clusterState.Conn().Subscribe(b.id.LeaderSubject(), b.hear)
	if err != nil {
		b.failures.Note(b.ctx, "cannot serve the bucket", err)
		return
	}
	for delay := service.PollInterval / 10; b.ctx.Err() == nil; delay = min(2*delay, 5*time.Second) {
		began := time.Now()
		err := b.lead()
		if time.Since(began) > time.Minute {
			delay = service.PollInterval / 10
		}
		if b.setTerm(nil, err); !errors.Is(err, errDeposed) {
			b.failures.Note(b.ctx, "the bucket does not serve; starting it again", err)
		}
		_ = wait.Sleep(b.ctx, delay) // the loop tests ctx
	}
	service.Unsubscribe(queries)
	// At shutdown the files stay, for the next start.
	if errors.Is(context.Cause(b.ctx), errDeposed) {
		b.log.Info("handed the bucket over")
		b.failures.Note(context.WithoutCancel(b.ctx), "cannot remove the bucket's files", os.RemoveAll(b.path()))
	}
}

func (b *bucket) setTerm(t *term, problem error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.term, b.problem = t, problem; t != nil {
		b.failing = time.Time{}
	} else if b.failing.IsZero() {
		b.failing = time.Now()
	}
}

// use runs work in the current term, which ends work's context and then waits for it.
func (b *bucket) use(ctx context.Context, work func(context.Context, *term) error) error {
	b.mu.Lock()
	t, problem, failing := b.term, b.problem, b.failing
	if t != nil {
		t.users.Add(1)
	}
	b.mu.Unlock()
	if t == nil {
		return b.explain(problem, failing)
	}
	defer t.users.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	err := work(ctx, t)
	if errors.Is(err, store.CodeDamaged) {
		t.end(err) // the next term checks the local files, and fetches them anew
	}
	if err != nil && t.ctx.Err() != nil {
		return errDeposed
	}
	return err
}

// explain gives the kind unavailable to whatever may pass, and at first the kind busy.
func (b *bucket) explain(problem error, since time.Time) error {
	code := store.CodeOf(problem)
	switch {
	case b.ctx.Err() != nil:
		return errDeposed
	case code == store.CodeBusy:
		return problem
	case code == store.CodeDamaged, code == store.CodeUnsupported:
	case time.Since(since) < grace:
		code = store.CodeBusy
	default:
		code = store.CodeUnavailable
	}
	return store.Errorf(code, "bucket %s does not serve on %s: %s", b.id.Named(b.table.TableName), b.cfg.Name, problem.Error())
}
