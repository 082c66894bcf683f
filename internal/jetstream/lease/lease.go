// Package lease implements leases on JetStream. A lease is a KV key that one process holds at a
// time, and that expires unless that process renews it.
package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/kv"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// DefaultTTL outlasts the 4 to 6 seconds that NATS needs to replace a leader.
	DefaultTTL = 15 * time.Second
	minTTL     = 2 * time.Second
	// maxTTL is also how long a crash can keep a service from starting again.
	maxTTL = 24 * time.Hour
	// waitInterval is how often a waiting process looks again.
	waitInterval  = 250 * time.Millisecond
	formatVersion = 1
)

// ErrLost is why a lease's context ends when it could not be renewed.
var ErrLost = store.Errorf(store.CodeCancelled, "the lease could not be renewed")

// TTL validates a configured lease time, and returns the one to use. Zero means DefaultTTL.
func TTL(configured time.Duration) (time.Duration, error) {
	ttl := cmp.Or(configured, DefaultTTL)
	if ttl < minTTL {
		return 0, store.Errorf(store.CodeInvalid, "a lease of %v is too short; use at least %v", ttl, minTTL)
	}
	if ttl > maxTTL {
		return 0, store.Errorf(store.CodeInvalid, "a lease of %v is too long; use at most a day", ttl)
	}
	// The server counts whole seconds.
	return ttl.Truncate(time.Second), nil
}

// Bucket is the KV bucket in which a service keeps its leases.
type Bucket struct {
	*kv.Bucket
	// Owner, if set, identifies one running service, which must have finished with a key before it
	// acquires that key again. The service then need not wait for its own old lease to expire.
	Owner string
}

// Holder is the value of a lease's key, which describes the process that holds it.
type Holder struct {
	// Incarnation is random, and lets a holder recognise its own writes.
	Incarnation string `json:"incarnation"`
	// Owner is the Owner of the holder's Bucket.
	Owner string `json:"owner,omitempty"`
	// TTL is how long the lease lasts unless it is renewed.
	TTL time.Duration `json:"ttl"`
	// Epoch is the revision at which the lease was taken, so it only rises.
	Epoch   uint64    `json:"epoch"`
	Host    string    `json:"host"`
	Started time.Time `json:"started"`
	// Ended is the last claim that an executor has finished with.
	Ended uint64 `json:"ended"`
	// Stuck is set while an executor's job has been told to stop, and has not.
	Stuck bool `json:"stuck,omitempty"`
}

// Read returns the holder of key, or nil, and the revision to check against.
func Read(ctx context.Context, kvBucket *Bucket, key string) (*Holder, uint64, error) {
	entry, err := kvBucket.Get(ctx, key)
	if err != nil {
		return nil, 0, err
	}
	holder, err := Decode(key, entry)
	return holder, entry.Revision, err
}

// Decode returns the holder that an entry names, or nil.
func Decode(key string, entry kv.Entry) (*Holder, error) {
	if entry.Value == nil {
		return nil, nil
	}
	holder, err := codec.Unseal[Holder](formatVersion, entry.Value)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", key, err)
	}
	// The first write cannot know its own revision.
	holder.Epoch = cmp.Or(holder.Epoch, entry.Revision)
	return &holder, nil
}

// Lease is a lease that was acquired. It renews itself until Release.
type Lease struct {
	kvBucket *Bucket
	key      string
	ttl      time.Duration
	holder   Holder
	ended    atomic.Uint64
	stuck    atomic.Bool
	// renewNow brings the next renewal forward.
	renewNow wait.Signal

	ctx     context.Context
	end     context.CancelCauseFunc
	expiry  atomic.Pointer[time.Time]
	stop    context.CancelFunc
	stopped chan struct{}
	// revision belongs to the renewing goroutine until that has stopped.
	revision uint64
}

// Acquire waits until key is free or has run out, and takes it. It calls waiting once for each
// holder that it has to wait for.
func Acquire(ctx context.Context, kvBucket *Bucket, key string, ttl time.Duration, onWait func(Holder)) (*Lease, error) {
	host, _ := os.Hostname() // only shown to people
	l := &Lease{kvBucket: kvBucket, key: key, ttl: ttl, renewNow: wait.NewSignal(), stopped: make(chan struct{})}
	l.holder = Holder{Incarnation: rand.Text(), Owner: kvBucket.Owner, TTL: ttl, Host: host}
	var age Age
	var waitedFor string
	for {
		holder, revision, err := Read(ctx, kvBucket, key)
		switch {
		case err != nil:
			return nil, err
		case holder != nil && holder.Incarnation == l.holder.Incarnation:
			l.holder.Epoch = holder.Epoch // Our write was stored, and its reply was lost.
		case holder == nil, kvBucket.Owner != "" && holder.Owner == kvBucket.Owner, age.Lapsed(*holder, revision):
			l.holder.Epoch = 0
			l.holder.Started = time.Now().UTC()
		default:
			if holder.Incarnation != waitedFor {
				waitedFor = holder.Incarnation
				onWait(*holder)
			}
			if err := wait.Sleep(ctx, waitInterval); err != nil {
				return nil, err
			}
			continue
		}
		l.revision = revision
		err = l.write(ctx)
		if err == nil {
			break
		}
		if !errors.Is(err, kv.ErrConflict) {
			return nil, err
		}
	}
	l.holder.Epoch = cmp.Or(l.holder.Epoch, l.revision)
	l.ctx, l.end = context.WithCancelCause(ctx)
	// Renewal goes on after ctx ends, so that the key stays taken while the holder's work is
	// stopping.
	var renewCtx context.Context
	renewCtx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	go l.renew(renewCtx)
	return l, nil
}

// Context returns a context that ends when Acquire's does, or on Release. If the lease cannot be
// renewed, it ends with the cause ErrLost before anyone else can hold the lease.
func (l *Lease) Context() context.Context { return l.ctx }

// Held reports whether the lease is still held. It reads the clock, and so is right even just after
// the process was frozen.
func (l *Lease) Held() bool { return l.ctx.Err() == nil && time.Now().Before(*l.expiry.Load()) }

// Epoch returns the lease's epoch, which is higher than that of any earlier holder.
func (l *Lease) Epoch() uint64 { return l.holder.Epoch }

// SetEnded sets Holder.Ended from the next renewal on.
func (l *Lease) SetEnded(claim uint64) { l.ended.Store(claim) }

// SetStuck sets Holder.Stuck, and renews at once if that is a change.
func (l *Lease) SetStuck(stuck bool) {
	if l.stuck.Swap(stuck) != stuck {
		l.renewNow.Set()
	}
}

// Release frees the key at once if it can, and otherwise lets it expire.
func (l *Lease) Release() {
	l.end(nil)
	l.stop()
	<-l.stopped
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), time.Second)
	defer cancel()
	if l.refresh(ctx) == nil {
		_ = l.kvBucket.Delete(ctx, l.key, l.revision)
	}
}

// write takes or renews the lease with a checked write.
func (l *Lease) write(ctx context.Context) error {
	holder := l.holder
	holder.Ended = l.ended.Load()
	holder.Stuck = l.stuck.Load()
	value, err := codec.Seal(formatVersion, holder)
	if err != nil {
		return err
	}
	write := kv.Update(l.key, value, l.revision)
	write.TTL = l.ttl
	// The local expiry is counted from before the server's starts, and is a tenth shorter, which
	// leaves the holder time to stop.
	expiry := time.Now().Add(l.ttl - l.ttl/10)
	revision, err := l.kvBucket.Commit(ctx, write)
	if err == nil {
		l.revision = revision
		l.expiry.Store(&expiry)
	}
	return err
}

// refresh learns the revision of a write whose reply was lost.
func (l *Lease) refresh(ctx context.Context) error {
	holder, revision, err := Read(ctx, l.kvBucket, l.key)
	if err != nil {
		return err
	}
	if holder == nil || holder.Incarnation != l.holder.Incarnation {
		return ErrLost
	}
	l.revision = revision
	return nil
}

// renew renews the lease five times per TTL, and sooner after a failure, until ctx ends or the
// lease is lost.
func (l *Lease) renew(ctx context.Context) {
	defer close(l.stopped)
	defer l.end(ErrLost)
	for delay := l.ttl / 5; ; {
		attemptCtx, cancel := context.WithDeadline(ctx, *l.expiry.Load())
		select {
		case <-attemptCtx.Done():
		case <-l.renewNow:
		case <-time.After(delay):
		}
		err := attemptCtx.Err()
		if err == nil {
			err = l.write(attemptCtx)
		}
		delay = l.ttl / 5
		if err != nil {
			delay = l.ttl / 50
		}
		if errors.Is(err, kv.ErrConflict) {
			err = l.refresh(attemptCtx)
		}
		over := errors.Is(err, ErrLost) || err != nil && attemptCtx.Err() != nil
		cancel()
		if over {
			return
		}
	}
}
