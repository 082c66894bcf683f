package etcdtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tamp/tamp/internal/base/wait"
)

const (
	writerPrefix  = "written/"
	writeInterval = 5 * time.Millisecond
)

// Writes is what one or more writers did.
type Writes struct {
	// Acknowledged holds the keys whose writes succeeded. Each key is its own value.
	Acknowledged []string
	// times holds the start, each acknowledgement and the end.
	times []time.Time
}

// LongestGap returns the longest time without an acknowledgement.
func (w Writes) LongestGap() time.Duration {
	times := slices.SortedFunc(slices.Values(w.times), time.Time.Compare)
	var longest time.Duration
	for i := 1; i < len(times); i++ {
		longest = max(longest, times[i].Sub(times[i-1]))
	}
	return longest
}

// Write puts one new key after another, each through the next member in turn, until stop is
// called. It gives up on a write after timeout.
func (c *Cluster) Write(ctx context.Context, timeout time.Duration) (stop func() Writes) {
	return write(ctx, timeout, [][]*Member{c.Members})
}

// WriteToEach is Write with a writer of its own for each member. A gap is then a time in which
// the whole cluster acknowledged nothing.
func (c *Cluster) WriteToEach(ctx context.Context, timeout time.Duration) (stop func() Writes) {
	return write(ctx, timeout, slices.Collect(slices.Chunk(c.Members, 1)))
}

// write runs one writer for each group of members.
func write(ctx context.Context, timeout time.Duration, groups [][]*Member) (stop func() Writes) {
	runCtx, cancel := context.WithCancel(ctx)
	var mu sync.Mutex
	writes := Writes{times: []time.Time{time.Now()}}
	var writers sync.WaitGroup
	for _, members := range groups {
		prefix := writerPrefix + rand.Text() + "/"
		writers.Go(func() {
			for i := 0; wait.Sleep(runCtx, writeInterval) == nil; i++ {
				key := prefix + strconv.Itoa(i)
				putCtx, cancel := context.WithTimeout(ctx, timeout)
				_, err := members[i%len(members)].Client.Put(putCtx, key, key)
				cancel()
				if err != nil {
					continue
				}
				mu.Lock()
				writes.Acknowledged = append(writes.Acknowledged, key)
				writes.times = append(writes.times, time.Now())
				mu.Unlock()
			}
		})
	}
	return func() Writes {
		cancel()
		writers.Wait()
		writes.times = append(writes.times, time.Now())
		return writes
	}
}

// CheckWrites returns an error if a member lacks an acknowledged write, or if there is none.
func (c *Cluster) CheckWrites(ctx context.Context, writes Writes) error {
	if len(writes.Acknowledged) == 0 {
		return fmt.Errorf("no write was acknowledged in %s", writes.LongestGap())
	}
	for _, m := range c.Members {
		values := map[string]string{}
		err := Retry(ctx, func(ctx context.Context) error {
			reply, err := m.Client.Get(ctx, writerPrefix, clientv3.WithPrefix())
			if err != nil {
				return err
			}
			for _, pair := range reply.Kvs {
				values[string(pair.Key)] = string(pair.Value)
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, key := range writes.Acknowledged {
			if values[key] != key {
				return fmt.Errorf("%s has lost the acknowledged write of %s", m.Name, key)
			}
		}
	}
	return nil
}
