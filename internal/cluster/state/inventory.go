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

// Inventory points to an executor's list of stores. It does not expire, so an executor that is down
// stays in every plan.
type Inventory struct {
	Executor string                 `json:"executor"`
	Object   string                 `json:"object"`
	Digest   string                 `json:"digest"`
	Stores   int                    `json:"stores"`
	Tables   []messages.TableStores `json:"tables"`
}

// PutInventory replaces an executor's list of stores, which must be in the order of a plan. It
// fails with lease.ErrLost if the executor's lease, held, has ended.
func (s *State) PutInventory(ctx context.Context, executor string, held *lease.Lease, stores []plan.Entry) error {
	key := inventoryKey(executor)
	old, revision, err := read[Inventory](ctx, s.Cluster.Bucket, key)
	if err != nil && !errors.Is(err, store.CodeDamaged) {
		return err
	}
	if old == nil && err == nil {
		if err := s.checkRoom(ctx, executor); err != nil {
			return err
		}
	}
	// The lease is checked between the read and the checked write, as in BeginTerm.
	if !held.Held() {
		return lease.ErrLost
	}
	next := Inventory{Executor: executor, Object: key + "." + rand.Text(), Stores: len(stores), Tables: summarize(stores)}
	if next.Digest, err = putObject(ctx, s, next.Object, stores); err != nil {
		return err
	}
	if _, err := update(ctx, s.Cluster.Bucket, key, next, revision); err != nil {
		return err
	}
	if old != nil {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		_ = s.removeObject(ctx, old.Object) // the sweep gets what this misses
	}
	return nil
}

// checkRoom refuses a new executor if the work stream has no room for its consumer. Such an
// executor would hold up every operation that plans its stores.
func (s *State) checkRoom(ctx context.Context, executor string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	work, err := s.JS.Stream(ctx, streams.Work)
	if err != nil {
		return err
	}
	limit := work.CachedInfo().Config.MaxConsumers
	if limit <= 0 || work.CachedInfo().State.Consumers < limit {
		return nil
	}
	_, err = work.Consumer(ctx, text.Token(executor))
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return store.WithRemedy(store.Errorf(store.CodeInvalid, "a cluster has at most %d executors; forget one that is gone", limit),
			store.Remedy{Kind: store.RemedyForget})
	}
	return err
}

// summarize counts the stores of each of the first maxSummaryTables tables.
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
func (s *State) Inventories(ctx context.Context) ([]Inventory, error) {
	keys, err := s.Cluster.Keys(ctx, "inventory.*")
	if err != nil {
		return nil, err
	}
	return readAll(ctx, keys, func(ctx context.Context, key string) ([]Inventory, error) {
		inventory, _, err := read[Inventory](ctx, s.Cluster.Bucket, key)
		if inventory == nil {
			return nil, err
		}
		return []Inventory{*inventory}, nil
	})
}

// Forgotten returns those of the executors that are not registered.
func (s *State) Forgotten(ctx context.Context, executors []string) ([]string, error) {
	return readAll(ctx, executors, func(ctx context.Context, name string) ([]string, error) {
		entry, err := s.Cluster.Get(ctx, inventoryKey(name))
		if err != nil || entry.Value != nil {
			return nil, err
		}
		return []string{name}, nil
	})
}

// Stores lists every store of every registered executor. It fails if any list is unreadable, so
// that a plan never leaves out stores unnoticed.
func (s *State) Stores(ctx context.Context) ([]plan.Entry, error) {
	keys, err := s.Cluster.Keys(ctx, "inventory.*")
	if err != nil {
		return nil, err
	}
	return readAll(ctx, keys, func(ctx context.Context, key string) ([]plan.Entry, error) {
		for attempt := 1; ; attempt++ {
			inventory, _, err := read[Inventory](ctx, s.Cluster.Bucket, key)
			if inventory == nil {
				return nil, err
			}
			// The executor may replace the object while it is being read.
			stores, err := getObject[[]plan.Entry](ctx, s, inventory.Object, inventory.Digest)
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
func (s *State) Forget(ctx context.Context, executor string) error {
	entry, err := s.Cluster.Get(ctx, inventoryKey(executor))
	if err != nil {
		return err
	}
	if entry.Value == nil {
		return store.WithRemedy(store.Errorf(store.CodeNotFound, "no executor %q is registered", executor),
			store.Remedy{Kind: store.RemedyListExecutors})
	}
	holder, _, err := lease.Read(ctx, s.Cluster, ExecutorLease(executor))
	if err != nil {
		return err
	}
	if holder != nil {
		return store.Errorf(store.CodeInvalid, "executor %q is up on %s; stop it first", executor, holder.Host)
	}
	// A NATS cluster does not answer for a consumer that has no leader yet, so the wait is short
	// and the caller asks again.
	deleteCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = s.JS.DeleteConsumer(deleteCtx, streams.Work, text.Token(executor))
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}
	return s.Cluster.DeleteForGood(ctx, inventoryKey(executor), entry.Revision)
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
