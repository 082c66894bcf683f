package etcdtest

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tamp/tamp/internal/base/wait"
)

const (
	writerPrefix  = "written/"
	writeInterval = 5 * time.Millisecond
)

// Writes is what a writer did.
type Writes struct {
	// Acknowledged holds the keys whose writes succeeded. Each key is its own value.
	Acknowledged []string
	// LongestGap is the longest time without an acknowledgement.
	LongestGap time.Duration
}

// Write puts one new key after another, each through the next member in turn, until stop is
// called. It gives up on a write after timeout.
func (c *Cluster) Write(ctx context.Context, timeout time.Duration) (stop func() Writes) {
	runCtx, cancel := context.WithCancel(ctx)
	result := make(chan Writes, 1)
	go func() {
		var writes Writes
		last := time.Now()
		prefix := fmt.Sprint(writerPrefix, last.UnixNano(), "/")
		for i := 0; wait.Sleep(runCtx, writeInterval) == nil; i++ {
			key := fmt.Sprint(prefix, i)
			putCtx, cancel := context.WithTimeout(ctx, timeout)
			_, err := c.Members[i%len(c.Members)].Client.Put(putCtx, key, key)
			cancel()
			writes.LongestGap = max(writes.LongestGap, time.Since(last))
			if err == nil {
				writes.Acknowledged = append(writes.Acknowledged, key)
				last = time.Now()
			}
		}
		result <- writes
	}()
	return func() Writes {
		cancel()
		return <-result
	}
}

// CheckWrites returns an error if a member lacks an acknowledged write, or if there is none.
func (c *Cluster) CheckWrites(ctx context.Context, writes Writes) error {
	if len(writes.Acknowledged) == 0 {
		return fmt.Errorf("no write was acknowledged in %s", writes.LongestGap)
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
