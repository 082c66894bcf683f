package state

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/internal/jetstream/lease"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/streams"
)

const (
	// maxSummaryTables keeps a summary far below the size of a message.
	maxSummaryTables = 32
	// readers is how many keys or objects are read at once.
	readers = 16
)

func inventoryKey(executor string) string { return "inventory." + text.Token(executor) }

// Inventory points to an executor's list of stores. It does not expire, so a
// host that is down stays in every plan.
type Inventory struct {
	Executor string                 `json:"executor"`
	Object   string                 `json:"object"`
	Digest   string                 `json:"digest"`
	Stores   int                    `json:"stores"`
	Tables   []messages.TableStores `json:"tables"`
}

// PutInventory replaces the list of stores of the executor that holds held.
// The stores are in the order of a plan.
func (l *State) PutInventory(ctx context.Context, executor string, held *lease.Lease, stores []plan.Entry) error {
	key := inventoryKey(executor)
	old, revision, err := read[Inventory](ctx, l.Cluster.Bucket, key)
	if err != nil && !errors.Is(err, store.CodeDamaged) {
		return err
	}
	if old == nil && err == nil {
		if err := l.checkRoom(ctx, executor); err != nil {
			return err
		}
	}
	// Asked between the read and the checked write, as in BeginTerm.
	if !held.Held() {
		return lease.ErrLost
	}
	next := Inventory{Executor: executor, Object: key + "." + rand.Text(), Stores: len(stores), Tables: summarize(stores)}
	if next.Digest, err = putObject(ctx, l, next.Object, stores); err != nil {
		return err
	}
	if _, err := update(ctx, l.Cluster.Bucket, key, next, revision); err != nil {
		return err
	}
	if old != nil {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		_ = l.removeObject(ctx, old.Object) // the sweep gets what this misses
	}
	return nil
}

// checkRoom keeps out an executor that could get no consumer, and so would hold up every
// operation that plans it.
func (l *State) checkRoom(ctx context.Context, executor string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	work, err := l.JS.Stream(ctx, streams.Work)
	if err != nil {
		return err
	}
	limit := work.CachedInfo().Config.MaxConsumers
	if limit <= 0 || work.CachedInfo().State.Consumers < limit {
		return nil
	}
	if _, err = work.Consumer(ctx, text.Token(executor)); errors.Is(err, jetstream.ErrConsumerNotFound) {
		return store.WithRemedy(store.Errorf(store.CodeInvalid, "a cluster has at most %d executors; forget one that is gone", limit),
			store.Remedy{Kind: store.RemedyForget})
	}
	return err
}

func summarize(stores []plan.Entry) []messages.TableStores {
	var tables []messages.TableStores
	for _, entry := range stores {
		b := entry.Bucket
		if n := len(tables); n == 0 || tables[n-1].Database != b.Database || tables[n-1].Table != b.Table {
			if n == maxSummaryTables {
				break
			}
			tables = append(tables, messages.TableStores{Database: b.Database, Table: b.Table})
		}
		tables[len(tables)-1].Stores++
	}
	return tables
}

// Inventories lists every registered executor.
func (l *State) Inventories(ctx context.Context) ([]Inventory, error) {
	keys, err := l.Cluster.Keys(ctx, "inventory.*")
	if err != nil {
		return nil, err
	}
	return readAll(ctx, keys, func(ctx context.Context, key string) ([]Inventory, error) {
		inventory, _, err := read[Inventory](ctx, l.Cluster.Bucket, key)
		if inventory == nil {
			return nil, err
		}
		return []Inventory{*inventory}, nil
	})
}

// Forgotten gives those of the executors that are not registered.
func (l *State) Forgotten(ctx context.Context, executors []string) ([]string, error) {
	return readAll(ctx, executors, func(ctx context.Context, name string) ([]string, error) {
		entry, err := l.Cluster.Get(ctx, inventoryKey(name))
		if err != nil || entry.Value != nil {
			return nil, err
		}
		return []string{name}, nil
	})
}

// Stores lists every store of every registered executor, or fails: a plan
// must never be silently short.
func (l *State) Stores(ctx context.Context) ([]plan.Entry, error) {
	keys, err := l.Cluster.Keys(ctx, "inventory.*")
	if err != nil {
		return nil, err
	}
	return readAll(ctx, keys, func(ctx context.Context, key string) ([]plan.Entry, error) {
		for attempt := 1; ; attempt++ {
			inventory, _, err := read[Inventory](ctx, l.Cluster.Bucket, key)
			if inventory == nil {
				return nil, err
			}
			// The executor may replace the object while it is being read.
			stores, err := getObject[[]plan.Entry](ctx, l, inventory.Object, inventory.Digest)
			if err == nil {
				return stores, nil
			}
			if attempt == 3 || wait.Sleep(ctx, 20*time.Millisecond) != nil {
				return nil, store.WithRemedy(store.Errorf(store.CodeOf(err), "%w; restart executor %q, or forget it", err, inventory.Executor),
					store.Remedy{Kind: store.RemedyForget})
			}
		}
	})
}

// Forget removes an executor that is down from future plans.
func (l *State) Forget(ctx context.Context, executor string) error {
	entry, err := l.Cluster.Get(ctx, inventoryKey(executor))
	if err != nil {
		return err
	}
	if entry.Value == nil {
		return store.WithRemedy(store.Errorf(store.CodeNotFound, "no executor %q is registered", executor),
			store.Remedy{Kind: store.RemedyListExecutors})
	}
	holder, _, err := lease.Read(ctx, l.Cluster, ExecutorLease(executor))
	if err != nil {
		return err
	}
	if holder != nil {
		return store.Errorf(store.CodeInvalid, "executor %q is up on %s; stop it first", executor, holder.Host)
	}
	// A cluster does not answer for a consumer that has no leader yet, and the caller asks again.
	deleting, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = l.JS.DeleteConsumer(deleting, streams.Work, text.Token(executor))
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}
	return l.Cluster.DeleteForGood(ctx, inventoryKey(executor), entry.Revision)
}

// readAll runs read on several keys at once, and joins the results in order.
func readAll[T any](ctx context.Context, keys []string, read func(context.Context, string) ([]T, error)) ([]T, error) {
	parts := make([][]T, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for i, key := range keys {
		group.Go(func() (err error) {
			parts[i], err = read(ctx, key)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(parts...), nil
}
