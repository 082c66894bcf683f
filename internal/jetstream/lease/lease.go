// Package lease gives one process at a time a key that expires unless renewed.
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

// TTL is the lease time to use for a configured one.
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

// Bucket is where one service keeps its leases.
type Bucket struct {
	*kv.Bucket
	// Owner, if set, is unique to a service that has finished with a key before
	// it asks for that again, and so need not wait for itself.
	Owner string
}

// Holder is who has a lease.
type Holder struct {
	// Incarnation is random, and tells a holder its own writes.
	Incarnation string `json:"incarnation"`
	// Owner is that of the holder's Bucket.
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

// Read gives the holder of key, or nil, and the revision to check against.
func Read(ctx context.Context, bucket *Bucket, key string) (*Holder, uint64, error) {
	entry, err := bucket.Get(ctx, key)
	if err != nil {
		return nil, 0, err
	}
	holder, err := Decode(key, entry)
	return holder, entry.Revision, err
}

// Decode gives the holder that an entry names, or nil.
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
	bucket *Bucket
	key    string
	ttl    time.Duration
	holder Holder
	ended  atomic.Uint64
	stuck  atomic.Bool
	// news brings the next renewal forward.
	news chan struct{}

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
func Acquire(ctx context.Context, bucket *Bucket, key string, ttl time.Duration, waiting func(Holder)) (*Lease, error) {
	host, _ := os.Hostname() // only shown to people
	l := &Lease{bucket: bucket, key: key, ttl: ttl, news: make(chan struct{}, 1), stopped: make(chan struct{})}
	l.holder = Holder{Incarnation: rand.Text(), Owner: bucket.Owner, TTL: ttl, Host: host}
	var age Age
	var waitedFor string
	for {
		holder, revision, err := Read(ctx, bucket, key)
		switch {
		case err != nil:
			return nil, err
		case holder != nil && holder.Incarnation == l.holder.Incarnation:
			l.holder.Epoch = holder.Epoch // our write landed, and its reply was lost
		case holder == nil, bucket.Owner != "" && holder.Owner == bucket.Owner, age.Lapsed(*holder, revision):
			l.holder.Epoch, l.holder.Started = 0, time.Now().UTC()
		default:
			if holder.Incarnation != waitedFor {
				waitedFor = holder.Incarnation
				waiting(*holder)
			}
			if err := wait.Sleep(ctx, waitInterval); err != nil {
				return nil, err
			}
			continue
		}
		l.revision = revision
		if err := l.write(ctx); err == nil {
			break
		} else if !errors.Is(err, kv.ErrConflict) {
			return nil, err
		}
	}
	l.holder.Epoch = cmp.Or(l.holder.Epoch, l.revision)
	l.ctx, l.end = context.WithCancelCause(ctx)
	// Renewal outlives ctx: the name stays taken while its work is stopping.
	var renewing context.Context
	renewing, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	go l.keep(renewing)
	return l, nil
}

// Context ends with Acquire's, or with ErrLost before anyone else can hold the lease.
func (l *Lease) Context() context.Context { return l.ctx }

// Held asks the clock, and so is right even just after the process was frozen.
func (l *Lease) Held() bool { return l.ctx.Err() == nil && time.Now().Before(*l.expiry.Load()) }

// Epoch is higher than that of any earlier holder.
func (l *Lease) Epoch() uint64 { return l.holder.Epoch }

// SetEnded sets Holder.Ended from the next renewal on.
func (l *Lease) SetEnded(claim uint64) { l.ended.Store(claim) }

// SetStuck sets Holder.Stuck, and renews at once if that is a change.
func (l *Lease) SetStuck(stuck bool) {
	if l.stuck.Swap(stuck) != stuck {
		select {
		case l.news <- struct{}{}:
		default:
		}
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
		_ = l.bucket.Delete(ctx, l.key, l.revision)
	}
}

func (l *Lease) write(ctx context.Context) error {
	holder := l.holder
	holder.Ended, holder.Stuck = l.ended.Load(), l.stuck.Load()
	value, err := codec.Seal(formatVersion, holder)
	if err != nil {
		return err
	}
	write := kv.Update(l.key, value, l.revision)
	write.TTL = l.ttl
	// Counted from before the server's clock starts, less a tenth to stop in.
	expiry := time.Now().Add(l.ttl - l.ttl/10)
	revision, err := l.bucket.Commit(ctx, write)
	if err == nil {
		l.revision = revision
		l.expiry.Store(&expiry)
	}
	return err
}

// refresh learns the revision of a write whose reply was lost.
func (l *Lease) refresh(ctx context.Context) error {
	holder, revision, err := Read(ctx, l.bucket, l.key)
	if err != nil {
		return err
	}
	if holder == nil || holder.Incarnation != l.holder.Incarnation {
		return ErrLost
	}
	l.revision = revision
	return nil
}

func (l *Lease) keep(ctx context.Context) {
	defer close(l.stopped)
	defer l.end(ErrLost)
	for delay := l.ttl / 5; ; {
		attempt, cancel := context.WithDeadline(ctx, *l.expiry.Load())
		select {
		case <-attempt.Done():
		case <-l.news:
		case <-time.After(delay):
		}
		err := attempt.Err()
		if err == nil {
			err = l.write(attempt)
		}
		if delay = l.ttl / 5; err != nil {
			delay = l.ttl / 50
		}
		if errors.Is(err, kv.ErrConflict) {
			err = l.refresh(attempt)
		}
		over := errors.Is(err, ErrLost) || err != nil && attempt.Err() != nil
		cancel()
		if over {
			return
		}
	}
}
