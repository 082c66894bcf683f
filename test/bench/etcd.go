package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/test/etcdtest"
)

const (
	// Each member's file holds about 400 MB, of which half is garbage.
	etcdValueSize = 15_000
	etcdKeys      = 12_000
	etcdRounds    = 3
)

// etcdWriters are the clients whose gaps are measured. The first two send one write at a
// time, to each member in turn. One waits for a member that is paused, and the other tries the
// next. The third writes to all members at once.
var etcdWriters = []struct {
	name    string
	start   func(*etcdtest.Cluster, context.Context, time.Duration) (stop func() etcdtest.Writes)
	timeout time.Duration
}{
	{"waiting", (*etcdtest.Cluster).Write, 10 * time.Second},
	{"failover", (*etcdtest.Cluster).Write, 100 * time.Millisecond},
	{"parallel", (*etcdtest.Cluster).WriteToEach, 10 * time.Second},
}

// etcdBenchmarks returns a benchmark for each etcd that `make bench` names.
func etcdBenchmarks() []benchmark {
	var all []benchmark
	for _, installation := range etcdtest.Installations() {
		version, err := etcdtest.Version(installation)
		all = append(all, benchmark{"etcd/" + version, func(ctx context.Context, b *bench) error {
			if err != nil {
				return err
			}
			return etcdGaps(ctx, b, installation)
		}})
	}
	return all
}

// etcdGaps compares the longest gap between acknowledged writes under tamp with that under
// `etcdctl defrag --cluster`. The two take turns on one cluster, and every write is checked.
func etcdGaps(ctx context.Context, b *bench, installation string) error {
	cluster, err := etcdtest.Start(ctx, etcdtest.Options{Installation: installation, Dir: b.dir, Members: 3})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := overwriteEtcd(ctx, cluster); err != nil {
		return err
	}
	url := cluster.Members[0].URL
	sides := [2][]string{
		{b.tamp, "compact", "--etcd", url},
		{filepath.Join(installation, "etcdctl"), "--endpoints", url, "--command-timeout", "5m", "defrag", "--cluster"},
	}
	gaps := make([][2][]time.Duration, len(etcdWriters))
	for round := range etcdRounds {
		for turn := range sides {
			side := (round + turn) % len(sides)
			longest, err := etcdRun(ctx, cluster, sides[side])
			if err != nil {
				return err
			}
			for writer, gap := range longest {
				gaps[writer][side] = append(gaps[writer][side], gap.Round(time.Millisecond))
			}
		}
	}
	for i, writer := range etcdWriters {
		ours := quantile(gaps[i][0], 0.5)
		peer := quantile(gaps[i][1], 0.5)
		ratio := ours.Seconds() / peer.Seconds()
		measured := fmt.Sprintf("%.2f×, from the medians of %v and %v", ratio, gaps[i][0], gaps[i][1])
		b.report("longest gap of the "+writer.name+" writer, against etcdctl defrag --cluster", measured, "0.5×", ratio <= 0.5)
	}
	return nil
}

// etcdRun makes garbage, runs a command under all the writers, and returns the longest gap of each.
func etcdRun(ctx context.Context, cluster *etcdtest.Cluster, command []string) ([]time.Duration, error) {
	if err := overwriteEtcd(ctx, cluster); err != nil {
		return nil, err
	}
	before, err := etcdFileSize(cluster.Members[0])
	if err != nil {
		return nil, err
	}
	var stops []func() etcdtest.Writes
	for _, writer := range etcdWriters {
		stops = append(stops, writer.start(cluster, ctx, writer.timeout))
	}
	_, _, err = timeProcess(ctx, command[0], command[1:]...)
	// The last member has yet to apply the writes that it missed.
	err = errors.Join(err, wait.Sleep(ctx, time.Second))
	all := make([]etcdtest.Writes, len(stops))
	var stopping sync.WaitGroup
	for i, stop := range stops {
		stopping.Go(func() { all[i] = stop() })
	}
	stopping.Wait()
	var gaps []time.Duration
	for _, writes := range all {
		gaps = append(gaps, writes.LongestGap())
		err = errors.Join(err, cluster.CheckWrites(ctx, writes))
	}
	for _, m := range cluster.Members {
		after, errSize := etcdFileSize(m)
		if errSize == nil && after > before*3/4 {
			errSize = fmt.Errorf("%s left %s with %d of %d bytes", command[0], m.Name, after, before)
		}
		err = errors.Join(err, errSize)
	}
	return gaps, err
}

// overwriteEtcd writes every key anew, and then turns their old revisions into garbage.
func overwriteEtcd(ctx context.Context, cluster *etcdtest.Cluster) error {
	const keysPerTxn = 50
	client := cluster.Members[0].Client
	var writers errgroup.Group
	writers.SetLimit(4)
	for first := 0; first < etcdKeys; first += keysPerTxn {
		writers.Go(func() error {
			var puts []clientv3.Op
			for key := first; key < first+keysPerTxn; key++ {
				value := make([]byte, etcdValueSize)
				_, _ = rand.Read(value) // It never fails.
				puts = append(puts, clientv3.OpPut("data/"+strconv.Itoa(key), string(value)))
			}
			return etcdtest.Retry(ctx, func(ctx context.Context) error {
				_, err := client.Txn(ctx).Then(puts...).Commit()
				return err
			})
		})
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	latest, err := client.Get(ctx, "health")
	if err != nil {
		return err
	}
	for _, m := range cluster.Members {
		_, err := m.Client.Compact(ctx, latest.Header.Revision, clientv3.WithCompactPhysical())
		if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
	}
	// The disk finishes the writes above before anything is timed.
	_, _, err = timeProcess(ctx, "sync")
	return err
}

// etcdFileSize returns the length of a member's bbolt file.
func etcdFileSize(m *etcdtest.Member) (int64, error) {
	info, err := os.Stat(filepath.Join(m.Dir, "data/member/snap/db"))
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
