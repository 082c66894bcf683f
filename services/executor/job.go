package executor

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

var errRevoked = store.Errorf(store.CodeCancelled, "the operation is stopping")

// deferral is an error that says why a granted bucket cannot start yet. The planner sends the
// bucket again later.
type deferral string

func (d deferral) Error() string { return string(d) }

// run runs a granted job, and returns the event that ends the grant. It cancels the job if the
// grant is revoked or the operation's deadline passes.
func (c *claim) run(ctx context.Context) messages.Event {
	log := c.svc.Log.With("operation", c.work.Operation, "bucket", c.work.Bucket.String())
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The tracker enforces the deadline too, but it may be down.
	ctx, cancel := context.WithDeadline(ctx, c.deadline)
	defer cancel()

	var watchers sync.WaitGroup
	watchCtx, finish := context.WithCancel(ctx)
	progress := newReporter(watchCtx, c)
	watchers.Go(progress.publishPeriodically)
	watchers.Go(func() {
		ended := func(v execmsg.Verdict) bool { return v != execmsg.Granted }
		if _, err := c.awaitVerdict(watchCtx, service.PollInterval, ended); err == nil {
			stop(errRevoked)
		}
		// A cancelled job may run on after its operation has ended. Marking the lease as stuck
		// tells the planner not to send more work until the job returns.
		c.lease.SetStuck(ctx.Err() != nil)
	})
	result, err := c.compact(ctx, progress.update)
	finish()
	watchers.Wait()
	c.lease.SetStuck(false)
	progress.endPhase()

	_, deferred := errors.AsType[deferral](err)
	code := store.CodeOf(err)
	var last messages.Event
	switch {
	case err == nil:
		last = c.event(messages.EventSuccess)
		last.Result = record.Result(result)
		log.InfoContext(ctx, "compacted", "before", result.Before, "after", result.After, "written", result.Written, "took", result.Duration)
		if errors.Is(context.Cause(ctx), errRevoked) {
			log.WarnContext(ctx, "the job finished after it was told to stop; it counts only if the operation has not ended")
		}
	case ctx.Err() != nil && (deferred || code == store.CodeCancelled || code == store.CodeDeadline):
		last = c.event(messages.EventRelease)
		log.InfoContext(ctx, "stopped", "reason", context.Cause(ctx))
	case deferred || code == store.CodeBusy:
		last = c.event(messages.EventDeferral)
		last.Reason = record.Reason(err.Error())
		log.DebugContext(ctx, "deferred", "reason", err)
	default:
		last = c.event(messages.EventFailure)
		last.Error = record.Error(*messages.ErrorOf(err))
		log.ErrorContext(ctx, "failed", "code", code, "error", messages.ErrorOf(err).Message)
	}
	if err != nil {
		last.Downtime = result.Downtime
	}
	return last
}

// compact checks that the store's replica group can spare it, and then compacts it.
func (c *claim) compact(ctx context.Context, onProgress func(store.Progress)) (result store.Result, err error) {
	id := storeID{c.work.Bucket, c.work.Hosted}
	defer c.estimator.exclude(id)()
	err = c.withStore(ctx, id, func(ctx context.Context, target store.Store, ref *storeRef) error {
		warning, err := c.checkGroup(ref)
		if err != nil {
			return err
		}
		if warning != "" {
			c.svc.Log.WarnContext(ctx, "the leads check passes on no member of the replica group",
				"operation", c.work.Operation, "bucket", c.work.Bucket.String(), "group", c.work.Group)
		}
		c.busyGroup.Store(&c.work.Group)
		defer c.busyGroup.Store(nil)
		result, err = target.Compact(ctx, store.Request{
			Mode: c.work.Mode, Layout: c.work.Layout, Verify: c.work.Verify,
			MinGarbage: c.work.MinGarbage, Rate: c.work.Rate, OnProgress: onProgress,
		})
		if warning != "" { // first, since a record keeps only the first notes
			result.Notes = append([]string{warning}, result.Notes...)
		}
		return err
	})
	if err == nil {
		c.measurements.noteCompaction(id, c.work.Mode, result)
	}
	return result, err
}

// withStore calls use with a store, which Remove waits for until use returns. For a hosted bucket,
// the storeRef is nil.
func (e *Executor) withStore(ctx context.Context, id storeID, use func(context.Context, store.Store, *storeRef) error) (err error) {
	defer func() {
		// A panic in a store fails that bucket, and must not end the executor.
		if p := recover(); p != nil {
			e.svc.Log.ErrorContext(ctx, "the store panicked", "bucket", id.bucket.String(), "stack", string(debug.Stack()))
			err = store.Errorf(store.CodeInternal, "the store panicked: %v", p)
		}
	}()
	if id.hosted != "" && e.hosted == nil {
		return store.Errorf(store.CodeUnavailable, "executor %s has stopped hosting tables, and no other has taken the bucket", e.name)
	} else if id.hosted != "" {
		return use(ctx, e.hosted(id.hosted, id.bucket), nil)
	}
	ref := e.stores.acquire(ctx, id.bucket)
	if ref == nil && time.Since(e.runSince) < e.addWithin {
		return deferral(fmt.Sprintf("the executor has just started, and gives its owner %v to add this store", e.addWithin))
	}
	if ref == nil {
		return store.Errorf(store.CodeNotFound, "executor %s no longer has this store", e.name)
	}
	defer e.stores.release(ref)
	err = use(ref.ctx, ref.store, ref)
	if err != nil && errors.Is(context.Cause(ref.ctx), errRemoved) {
		return errRemoved
	}
	return err
}

// has reports whether the executor still has a store, or still leads a hosted bucket.
func (e *Executor) has(id storeID) bool {
	if id.hosted == "" {
		return e.stores.has(id.bucket)
	}
	led, knows := e.hosted(id.hosted, id.bucket).(interface{ Here() bool })
	return !knows || led.Here()
}
