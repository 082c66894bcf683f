package main

import (
	"context"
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

	"github.com/tamp/tamp/internal/app/natsserver"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/streams"
)

func serviceBenchmarks() []benchmark {
	return []benchmark{{"services/rate", serviceRate}, {"services/scale", serviceScale}, {"services/list", serviceList}}
}

// idleStore is a store whose jobs end at once, so that only the services are measured.
type idleStore struct{}

func (idleStore) Compact(context.Context, store.Request) (store.Result, error) {
	return store.Result{Skipped: "no garbage to reclaim"}, nil
}

func (idleStore) Estimate(context.Context, store.Request) (store.Estimate, error) {
	return store.Estimate{}, nil
}

// cluster is one NATS server that syncs every write, and its services. The server and the
// executors run in this process. The planner and the tracker are processes of their own.
type cluster struct {
	ctx    context.Context
	tamp   string
	url    string
	nc     *nats.Conn
	client *client.Client
	// cleanups run in reverse order.
	cleanups []func()

	planner, tracker *service
}

type service struct {
	// stop ends the process, and returns its peak memory.
	stop func() int64
}

func withCluster(ctx context.Context, b *bench, executors, buckets int, use func(*cluster) error) error {
	server, err := natsserver.Start(natsserver.Config{Listen: "127.0.0.1:0", Dir: filepath.Join(b.dir, fmt.Sprint("nats", buckets))})
	if err != nil {
		return err
	}
	defer server.Close()
	c := &cluster{ctx: ctx, tamp: b.tamp, url: server.URL()}
	defer func() {
		for i := len(c.cleanups) - 1; i >= 0; i-- {
			c.cleanups[i]()
		}
	}()
	if c.nc, err = c.connect(); err != nil {
		return err
	}
	var errs [3]error
	c.client, errs[0] = client.New(c.nc)
	c.planner, errs[1] = c.serve("planner")
	c.tracker, errs[2] = c.serve("tracker")
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	for i := range executors {
		if err := c.addExecutor(fmt.Sprint("executor-", i), buckets/executors); err != nil {
			return err
		}
	}
	return use(c)
}

func (c *cluster) connect() (*nats.Conn, error) {
	nc, err := nats.Connect(c.url)
	if err == nil {
		c.cleanups = append(c.cleanups, nc.Close)
	}
	return nc, err
}

func (c *cluster) serve(role string) (*service, error) {
	cmd := exec.CommandContext(c.ctx, c.tamp, "serve", role, "--server", c.url)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	peak := watchMemory(cmd.Process.Pid)
	s := &service{stop: sync.OnceValue(func() int64 {
		_ = cmd.Process.Signal(syscall.SIGTERM) // The process may have ended already.
		_ = cmd.Wait()
		return peak()
	})}
	c.cleanups = append(c.cleanups, func() { s.stop() })
	return s, nil
}

func (c *cluster) addExecutor(name string, stores int) error {
	nc, err := c.connect()
	if err != nil {
		return err
	}
	e, err := executor.New(nc, executor.Config{Name: name})
	for i := 0; i < stores && err == nil; i++ {
		err = e.Add(executor.Bucket{Database: "shop", Table: "orders", Name: fmt.Sprintf("/srv/%s/shard-%d", name, i)}, idleStore{})
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = e.Run(ctx) }) // WaitReady reports a failure.
	c.cleanups = append(c.cleanups, running.Wait, cancel)
	return e.WaitReady(ctx)
}

// operation runs an operation over the whole cluster, and returns its time. It polls the
// record four times a second, to keep the cost of a watcher out of the measurement.
func (c *cluster) operation(each func(messages.Operation) error) (time.Duration, error) {
	op, err := c.client.Compact(c.ctx, messages.CompactRequest{Scope: messages.Scope{Cluster: true}})
	for err == nil && !op.State.Terminal() {
		time.Sleep(250 * time.Millisecond)
		if op, err = c.client.Get(c.ctx, op.ID); err == nil {
			err = each(op)
		}
	}
	if err == nil && op.Buckets.Succeeded != op.Buckets.Total {
		err = fmt.Errorf("the operation ended %s with %+v", op.State, op.Buckets)
	}
	return op.Ended.Sub(op.Created), err
}

func serviceRate(ctx context.Context, b *bench) error {
	const buckets, runs = 1000, 3
	return withCluster(ctx, b, 1, buckets, func(c *cluster) error {
		var tamp, bare [runs]time.Duration
		for i := range runs {
			var errTamp, errBare error
			tamp[i], errTamp = c.operation(func(messages.Operation) error { return nil })
			bare[i], errBare = c.bareRoundTrips(buckets)
			if err := errors.Join(errTamp, errBare); err != nil {
				return err
			}
		}
		tampTime := quantile(tamp[:], 0.5)
		peerTime := quantile(bare[:], 0.5)
		rate := buckets / tampTime.Seconds()
		ratio := float64(tampTime) / float64(peerTime)
		b.report("one executor", fmt.Sprintf("%.0f buckets a second", rate), "at least 50", rate >= 50)
		b.report("a bucket", fmt.Sprintf("%v against %v of bare round trips, %.2f times as much",
			(tampTime/buckets).Round(time.Microsecond), (peerTime/buckets).Round(time.Microsecond), ratio), "at most 1.5", ratio <= 1.5)
		return nil
	})
}

// bareRoundTrips makes a bucket's requests n times over, with no tamp in between:
// publish, fetch and acknowledge work, and for the claim and for the result, an
// event and a checked write.
func (c *cluster) bareRoundTrips(n int) (time.Duration, error) {
	js, err := jetstream.New(c.nc)
	if err != nil {
		return 0, err
	}
	_, errWork := js.CreateStream(c.ctx, jetstream.StreamConfig{Name: "WORK", Subjects: []string{"bare.work"}, Retention: jetstream.WorkQueuePolicy})
	_, errEvents := js.CreateStream(c.ctx, jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"bare.event"}})
	queue, errQueue := js.CreateOrUpdateConsumer(c.ctx, "WORK", jetstream.ConsumerConfig{Durable: "bare"})
	records, errRecords := js.CreateKeyValue(c.ctx, jetstream.KeyValueConfig{Bucket: "BARE"})
	if err := errors.Join(errWork, errEvents, errQueue, errRecords); err != nil {
		return 0, err
	}
	message := make([]byte, 200)
	start := time.Now()
	revision, err := records.Put(c.ctx, "record", message)
	for i := 0; i < n && err == nil; i++ {
		var work jetstream.Msg
		if _, err = js.Publish(c.ctx, "bare.work", message); err == nil {
			work, err = queue.Next()
		}
		if err == nil {
			err = work.Ack()
		}
		for step := 0; step < 2 && err == nil; step++ {
			if _, err = js.Publish(c.ctx, "bare.event", message); err == nil {
				revision, err = records.Update(c.ctx, "record", message, revision)
			}
		}
	}
	return time.Since(start), err
}

// scaleCost is what one operation over many buckets took.
type scaleCost struct {
	time, resume             time.Duration
	record, planner, tracker int64
}

func serviceScale(ctx context.Context, b *bench) error {
	const executors, few, many = 100, 10_000, 100_000
	var small, large scaleCost
	if err := withCluster(ctx, b, executors, few, small.measure); err != nil {
		return err
	}
	if err := withCluster(ctx, b, executors, many, large.measure); err != nil {
		return err
	}
	growth := float64(large.time) / float64(small.time)
	b.report("from 10,000 to 100,000 buckets", fmt.Sprintf("%v to %v, %.1f times as long",
		small.time.Round(100*time.Millisecond), large.time.Round(100*time.Millisecond), growth), "linear, taken as at most 12", growth <= 12)
	b.report("the largest record", humanize.IBytes(uint64(large.record)), "64 KiB", large.record < 64<<10)
	b.report("the planner's memory", humanize.Bytes(uint64(large.planner)), "256 MB", large.planner < 256e6)
	b.report("the tracker's memory", humanize.Bytes(uint64(large.tracker)), "256 MB", large.tracker < 256e6)
	b.report("from a new planner's lease to its first work, at nine tenths", large.resume.Round(time.Millisecond).String(), "2s", large.resume <= 2*time.Second)
	return nil
}

func (s *scaleCost) measure(c *cluster) error {
	var largest sync.Mutex
	if _, err := c.nc.Subscribe("$KV."+streams.Ops+".op.>", func(msg *nats.Msg) {
		largest.Lock()
		defer largest.Unlock()
		s.record = max(s.record, int64(len(msg.Data)))
	}); err != nil {
		return err
	}
	var err error
	s.time, err = c.operation(func(op messages.Operation) (err error) {
		if s.resume == 0 && op.Buckets.Succeeded >= op.Buckets.Total/10*9 && !op.State.Terminal() {
			s.planner = c.planner.stop()
			s.resume, err = c.timeNewPlanner()
		}
		return err
	})
	if err == nil && s.resume == 0 {
		err = errors.New("the operation ended before its planner could be replaced")
	}
	largest.Lock()
	defer largest.Unlock()
	s.planner = max(s.planner, c.planner.stop())
	s.tracker = c.tracker.stop()
	return err
}

func (c *cluster) timeNewPlanner() (time.Duration, error) {
	var heard [2]time.Time
	var subs [2]*nats.Subscription
	var err error
	for i, subject := range []string{"$KV." + streams.Cluster + ".lease.planner", messages.AllWork} {
		if subs[i], err = c.nc.SubscribeSync(subject); err != nil {
			return 0, err
		}
	}
	if c.planner, err = c.serve("planner"); err != nil {
		return 0, err
	}
	for i, sub := range subs {
		_, err := sub.NextMsg(time.Minute)
		heard[i] = time.Now()
		if errors.Join(err, sub.Unsubscribe()) != nil {
			return 0, fmt.Errorf("wait for %s: %w", sub.Subject, err)
		}
	}
	return heard[1].Sub(heard[0]), nil
}
