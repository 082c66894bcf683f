package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/lease"
	"github.com/tamp/tamp/internal/ledger"
	"github.com/tamp/tamp/internal/tables"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

func tableBenchmarks() []benchmark {
	return []benchmark{
		{"tables/write", tableWrite},
		{"tables/read", tableRead},
		{"tables/failover", tableFailover},
		{"tables/snapshot", tableSnapshot},
		{"tables/memory", tableMemory},
	}
}

// tableSetup is a table, and the executor processes that host it.
type tableSetup struct {
	executors, buckets int
	flags              []string
	options            map[string]string
}

// hostedTable is a table whose buckets all serve.
type hostedTable struct {
	*cluster
	table     *client.Table
	js        jetstream.JetStream
	data      string
	executors map[string]*service
}

func (s tableSetup) run(ctx context.Context, b *bench, use func(*hostedTable) error) error {
	return withCluster(ctx, b, 0, 0, func(c *cluster) (err error) {
		h := &hostedTable{cluster: c, data: filepath.Join(b.dir, "data"), executors: map[string]*service{}}
		if h.js, err = jetstream.New(c.nc); err != nil {
			return err
		}
		for i := range s.executors {
			if err := h.startExecutor(fmt.Sprint("executor-", i), s.flags); err != nil {
				return err
			}
		}
		if err := h.awaitExecutors(); err != nil {
			return err
		}
		name := messages.TableName{Database: "shop", Table: "orders"}
		if _, err := c.client.CreateTable(ctx, messages.CreateTableRequest{TableName: name, Buckets: s.buckets, Options: s.options}); err != nil {
			return err
		}
		if h.table, err = c.client.Table(ctx, name); err != nil {
			return err
		}
		if err := h.commit(""); err != nil {
			return err
		}
		return use(h)
	})
}

func (h *hostedTable) startExecutor(id string, flags []string) error {
	cmd := exec.CommandContext(h.ctx, h.tamp, append([]string{"serve", "executor", "--server", h.url, "--id", id, "--data", h.data}, flags...)...)
	if err := cmd.Start(); err != nil {
		return err
	}
	s := &service{cmd: cmd}
	s.stop = sync.OnceValue(func() int64 {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		_ = cmd.Wait()
		return 0 // sampling costs time, so it is left to the benchmark that needs it
	})
	h.executors[id], h.undo = s, append(h.undo, func() { s.stop() })
	return nil
}

func (h *hostedTable) awaitExecutors() error {
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		status, err := h.client.Status(h.ctx)
		if err == nil && len(status.Executors) == len(h.executors) {
			return nil
		}
		if h.ctx.Err() != nil || time.Since(start) > time.Minute {
			return errors.Join(errors.New("the executors have not started"), err)
		}
	}
}

func (h *hostedTable) commit(round messages.Round) error {
	_, err := h.table.Commit(h.ctx, "", round)
	return err
}

// rowsPerWrite is how many rows go into one call of Write.
const rowsPerWrite = 1000

// tableKey scatters the numbers, so that every flush overlaps all others.
func tableKey(n int) string { return fmt.Sprintf("%016x", uint64(n)*0x9e3779b97f4a7c15) }

// tableRows makes the nth write, of documents that have size bytes and hardly compress.
func tableRows(n, size int) []messages.Row {
	rows, noise := make([]messages.Row, rowsPerWrite), make([]byte, size)
	for i := range rows {
		_, _ = rand.Read(noise) // which never fails
		value := base64.RawURLEncoding.AppendEncode([]byte(`{"text":"`), noise)
		rows[i] = messages.Row{Key: tableKey(n*rowsPerWrite + i), Value: append(value[:size-2], `"}`...)}
	}
	return rows
}

// inFlight does n things, four at a time.
func inFlight(n int, do func(i int) error) (time.Duration, error) {
	var group errgroup.Group
	group.SetLimit(4)
	start := time.Now()
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	err := group.Wait()
	return time.Since(start), err
}

// fill makes the writes from first up to end.
func (h *hostedTable) fill(first, end, size int) error {
	_, err := inFlight(end-first, func(i int) error {
		_, err := h.table.Write(h.ctx, tableRows(first+i, size)...)
		return err
	})
	return err
}

func (h *hostedTable) find(key string) error {
	_, found, err := h.table.Get(h.ctx, "", key)
	if err == nil && !found {
		err = fmt.Errorf("the table lacks the acknowledged key %s", key)
	}
	return err
}

func tableRead(ctx context.Context, b *bench) error {
	const writes, size, reads = 200, 100, 3000
	return tableSetup{executors: 1, buckets: 4}.run(ctx, b, func(h *hostedTable) error {
		message := make([]byte, size)
		_, errStream := h.js.CreateStream(ctx, jetstream.StreamConfig{Name: "BARE", Subjects: []string{"bare.stored"}})
		if err := errors.Join(errStream, h.echo("bare.echo"), h.fill(0, writes, size), h.commit("")); err != nil {
			return err
		}
		var times [3][reads]time.Duration
		for i := range reads {
			for side, trip := range []func() error{
				func() error { return h.find(tableKey(i * (writes * rowsPerWrite / reads))) },
				func() error { _, err := h.js.Publish(ctx, "bare.stored", message); return err },
				func() error { _, err := h.nc.RequestWithContext(ctx, "bare.echo", message); return err },
			} {
				start := time.Now()
				if err := trip(); err != nil {
					return err
				}
				times[side][i] = time.Since(start)
			}
		}
		median := func(side int) time.Duration { return quantile(times[side][:], 0.5).Round(time.Microsecond) }
		ours, stored, core := median(0), median(1), median(2)
		ratio := float64(ours) / float64(stored)
		b.report("a point read", fmt.Sprintf("%v, which is %.1f JetStream round trips of %v, or %.1f core NATS requests of %v",
			ours, ratio, stored, float64(ours)/float64(core), core), "at most 4 JetStream round trips", ratio <= 4)
		return nil
	})
}

func (h *hostedTable) echo(subject string) error {
	nc, err := h.connect()
	if err != nil {
		return err
	}
	_, err = nc.Subscribe(subject, func(msg *nats.Msg) { _ = msg.Respond(msg.Data) }) // a failure shows as no reply
	return errors.Join(err, nc.Flush())
}

func tableFailover(ctx context.Context, b *bench) error {
	const committed, writes, size = 300, 330, 100
	return tableSetup{executors: 3, buckets: 3}.run(ctx, b, func(h *hostedTable) error {
		if err := errors.Join(h.fill(0, committed, size), h.commit(""), h.fill(committed, writes, size)); err != nil {
			return err
		}
		status, err := h.client.DescribeTable(ctx, h.table.Definition().TableName)
		if err != nil {
			return err
		}
		key := tableKey(writes*rowsPerWrite - 1)
		bucket := status.Hosted[h.bucketOf(key)]
		if err := errors.Join(h.find(key), h.awaitRenewal(bucket.Leader)); err != nil {
			return err
		}
		start, leader := time.Now(), h.executors[bucket.Leader]
		if err := leader.cmd.Process.Kill(); err != nil {
			return err
		}
		leader.stop()
		if err := h.find(key); err != nil {
			return err
		}
		took, limit := time.Since(start), lease.DefaultTTL+5*time.Second
		b.report("from kill -9 of a leader to its bucket's answer",
			fmt.Sprintf("%v, with the download of %s", took.Round(10*time.Millisecond), humanize.Bytes(uint64(bucket.Bytes))),
			fmt.Sprintf("%v, the lease plus 5s", limit), took <= limit)
		return nil
	})
}

// awaitRenewal returns when an executor has its whole lease left, which is the worst
// time for it to die.
func (h *hostedTable) awaitRenewal(executor string) error {
	renewals, err := h.nc.SubscribeSync("$KV." + streams.Cluster + "." + ledger.HostLease(executor))
	if err != nil {
		return err
	}
	_, err = renewals.NextMsg(time.Minute)
	return errors.Join(err, renewals.Unsubscribe())
}

func (h *hostedTable) bucketOf(key string) int {
	return tables.IndexOf([]byte(key), h.table.Definition().Buckets)
}
