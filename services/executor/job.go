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

// deferral is why a granted bucket cannot start yet.
type deferral string

func (d deferral) Error() string { return string(d) }

// run does a granted job, and gives the event that ends the grant.
func (c *claim) run(ctx context.Context) messages.Event {
	log := c.svc.Log.With("operation", c.work.Operation, "bucket", c.work.Bucket.String())
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The tracker enforces the deadline too, but it may be down.
	ctx, cancel := context.WithDeadline(ctx, c.deadline)
	defer cancel()

	var watchers sync.WaitGroup
	watching, finish := context.WithCancel(ctx)
	progress := newReporter(watching, c)
	watchers.Go(progress.publishPeriodically)
	watchers.Go(func() {
		ended := func(v execmsg.Verdict) bool { return v != execmsg.Granted }
		if _, err := c.await(watching, service.PollInterval, ended); err == nil {
			stop(errRevoked)
		}
		// The job may outlast its operation, and the next one must know.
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

func (c *claim) compact(ctx context.Context, onProgress func(store.Progress)) (result store.Result, err error) {
	which := subject{c.work.Bucket, c.work.Hosted}
	defer c.surveyor.makeWay(which)()
	err = c.withStore(ctx, which, func(ctx context.Context, target store.Store, lent *loan) error {
		warning, err := c.checkGroup(lent)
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
		c.figures.compacted(which, c.work.Mode, result)
	}
	return result, err
}

// withStore finds a store and lends it to use. A hosted bucket comes without a loan.
func (e *Executor) withStore(ctx context.Context, which subject, use func(context.Context, store.Store, *loan) error) (err error) {
	defer func() {
		// A store fails its bucket, never its executor.
		if p := recover(); p != nil {
			e.svc.Log.ErrorContext(ctx, "the store panicked", "bucket", which.bucket.String(), "stack", string(debug.Stack()))
			err = store.Errorf(store.CodeInternal, "the store panicked: %v", p)
		}
	}()
	if which.hosted != "" && e.hosted == nil {
		return store.Errorf(store.CodeUnavailable, "executor %s has stopped hosting tables, and no other has taken the bucket", e.name)
	} else if which.hosted != "" {
		return use(ctx, e.hosted(which.hosted, which.bucket), nil)
	}
	lent := e.stores.borrow(ctx, which.bucket)
	if lent == nil && time.Since(e.runSince) < e.addWithin {
		return deferral(fmt.Sprintf("the executor has just started, and gives its owner %v to add this store", e.addWithin))
	}
	if lent == nil {
		return store.Errorf(store.CodeNotFound, "executor %s no longer has this store", e.name)
	}
	defer e.stores.giveBack(lent)
	if err = use(lent.ctx, lent.store, lent); err != nil && errors.Is(context.Cause(lent.ctx), errRemoved) {
		return errRemoved
	}
	return err
}

func (e *Executor) has(which subject) bool {
	if which.hosted == "" {
		return e.stores.has(which.bucket)
	}
	led, knows := e.hosted(which.hosted, which.bucket).(interface{ Here() bool })
	return !knows || led.Here()
}
