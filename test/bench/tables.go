package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

func tableBenchmarks() []benchmark {
	return []benchmark{
		{"tables/write", tableWrite},
		{"tables/load", tableLoad},
		{"tables/read", tableRead},
		{"tables/failover", tableFailover},
		{"tables/snapshot", tableSnapshot},
		{"tables/memory", tableMemory},
		{"tables/serve-all", serveAllMemory},
		{"tables/wide", tableWide},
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
	executors map[string]*exec.Cmd
}

// run sets up the table, and calls use with it. It avoids withCluster, whose sampling of
// memory would take a third of a core.
func (s tableSetup) run(ctx context.Context, b *bench, use func(*hostedTable) error) error {
	dir, err := os.MkdirTemp(b.dir, "tables-")
	if err != nil {
		return err
	}
	server, err := natsserver.Start(natsserver.Config{Listen: "127.0.0.1:0", Dir: filepath.Join(dir, "nats")})
	if err != nil {
		return err
	}
	defer server.Close()
	h := &hostedTable{
		cluster: &cluster{ctx: ctx, tamp: b.tamp, url: server.URL()},
		data:    filepath.Join(dir, "data"), executors: map[string]*exec.Cmd{},
	}
	defer h.cleanUp()
	if err := h.startServices(s); err != nil {
		return err
	}
	if err := h.createTable(s); err != nil {
		return err
	}
	if s.executors > 0 {
		if err := h.commit(""); err != nil {
			return err
		}
	}
	return use(h)
}

func (h *hostedTable) cleanUp() {
	for _, cleanup := range slices.Backward(h.cleanups) {
		cleanup()
	}
}

func (h *hostedTable) createTable(s tableSetup) (err error) {
	name := messages.TableName{Database: "shop", Table: "orders"}
	if _, err := h.client.CreateTable(h.ctx, messages.CreateTableRequest{TableName: name, Buckets: s.buckets, Options: s.options}); err != nil {
		return err
	}
	h.table, err = h.client.Table(h.ctx, name)
	return err
}

func (h *hostedTable) openClients() (err error) {
	if h.nc, err = h.connect(); err != nil {
		return err
	}
	if h.js, err = jetstream.New(h.nc); err != nil {
		return err
	}
	h.client, err = client.New(h.nc)
	return err
}

func (h *hostedTable) startServices(s tableSetup) error {
	if err := h.openClients(); err != nil {
		return err
	}
	_, err := h.start("planner", "--server", h.url)
	for i := 0; i < s.executors && err == nil; i++ {
		id := fmt.Sprint("executor-", i)
		h.executors[id], err = h.start(append([]string{"executor", "--server", h.url, "--id", id, "--data", h.data}, s.flags...)...)
	}
	if err != nil {
		return err
	}
	return h.awaitExecutors()
}

func (h *hostedTable) start(args ...string) (*exec.Cmd, error) {
	cmd := exec.CommandContext(h.ctx, h.tamp, append([]string{"serve"}, args...)...)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	h.cleanups = append(h.cleanups, func() {
		_ = cmd.Process.Kill() // The process may have ended already.
		_ = cmd.Wait()
	})
	return cmd, nil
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

// One call of Write takes rowsPerWrite rows, whose values have documentSize bytes.
const rowsPerWrite, documentSize = 1000, 100

// tableKey scatters the numbers, so that every flush overlaps all others.
func tableKey(n int) string { return fmt.Sprintf("%016x", uint64(n)*0x9e3779b97f4a7c15) }

// tableRows makes the nth write, of documents that have size bytes and hardly compress.
func tableRows(n, size int) []messages.Row {
	rows := make([]messages.Row, rowsPerWrite)
	noise := make([]byte, size)
	for i := range rows {
		_, _ = rand.Read(noise) // It never fails.
		value := base64.RawURLEncoding.AppendEncode([]byte(`{"text":"`), noise)
		rows[i] = messages.Row{Key: tableKey(n*rowsPerWrite + i), Value: append(value[:size-2], `"}`...)}
	}
	return rows
}

// runFourAtATime calls do n times, four at a time, and returns how long that took.
func runFourAtATime(n int, do func(i int) error) (time.Duration, error) {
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
func (h *hostedTable) fill(first, end int) error {
	_, err := runFourAtATime(end-first, func(i int) error {
		_, err := h.table.Write(h.ctx, tableRows(first+i, documentSize)...)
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

func tableFailover(ctx context.Context, b *bench) error {
	const committed, writes = 300, 330
	return tableSetup{executors: 3, buckets: 3}.run(ctx, b, func(h *hostedTable) error {
		if err := errors.Join(h.fill(0, committed), h.commit(""), h.fill(committed, writes)); err != nil {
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
		start := time.Now()
		leader := h.executors[bucket.Leader]
		if err := leader.Process.Kill(); err != nil {
			return err
		}
		_ = leader.Wait() // The error only reports the kill.
		if err := h.find(key); err != nil {
			return err
		}
		took := time.Since(start)
		const limit = 3 * time.Second
		b.report("from kill -9 of a leader to its bucket's answer",
			fmt.Sprintf("%v, with the download of %s", took.Round(10*time.Millisecond), humanize.Bytes(uint64(bucket.Bytes))),
			limit.String(), took <= limit)
		return nil
	})
}

// awaitRenewal returns when an executor has its whole lease left, which is the worst
// time for it to die.
func (h *hostedTable) awaitRenewal(executor string) error {
	renewals, err := h.nc.SubscribeSync("$KV." + streams.Cluster + "." + state.HostLease(executor))
	if err != nil {
		return err
	}
	_, err = renewals.NextMsg(time.Minute)
	return errors.Join(err, renewals.Unsubscribe())
}

func (h *hostedTable) bucketOf(key string) int {
	return catalog.IndexOf([]byte(key), h.table.Definition().Buckets)
}
