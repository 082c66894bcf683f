package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tamp/tamp/internal/format/document"
	"github.com/tamp/tamp/pkg/row"
)

func combiningBenchmarks() []benchmark {
	return []benchmark{
		{"mergetree/combine/10k", counters{rows: 4_000_000, keys: 10_000}.ingest},
		{"mergetree/combine/2M", counters{rows: 4_000_000, keys: 2_000_000}.ingest},
		{"mergetree/combine/hot", hotKey},
	}
}

var summing = map[string]string{"merge-engine": "aggregation", "fields.count.aggregate-function": "sum", "fields.cents.aggregate-function": "sum"}

// counters is a workload that adds to two counters of keys that are drawn at random, and sets their status.
type counters struct{ rows, keys int }

// appendCounters appends the document that all sides are given.
func appendCounters(to []byte, count, cents int64, status []byte) []byte {
	to = document.AppendInt(document.AppendText(document.AppendMapHeader(to, 3), "count"), count)
	to = document.AppendInt(document.AppendText(to, "cents"), cents)
	return document.AppendText(document.AppendText(to, "status"), status)
}

// write writes the workload in batches of 100.
func (c counters) write(ctx context.Context, to keyValueStore) error {
	random := rand.New(rand.NewPCG(0, 0))
	statuses := [][]byte{[]byte("open"), []byte("paid"), []byte("shipped to the customer")}
	batch := make([]row.Row, 100)
	for i := range batch {
		batch[i].Key = make([]byte, 16)
	}
	for range c.rows / len(batch) {
		for i := range batch {
			fillKey(batch[i].Key, random.IntN(c.keys))
			batch[i].Value = appendCounters(batch[i].Value[:0], 1, random.Int64N(100_000), statuses[random.IntN(len(statuses))])
		}
		if err := errors.Join(to.write(ctx, batch), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (c counters) ingest(ctx context.Context, b *bench) error {
	side := func(open opener) func() (time.Duration, error) {
		return func() (took time.Duration, err error) {
			err = inFreshStore(b, open, func(s keyValueStore, _ *countingDisk) error {
				start := time.Now()
				defer func() { took = time.Since(start) }()
				return errors.Join(c.write(ctx, s), s.settle(ctx))
			})
			return took, err
		}
	}
	median := func(times []time.Duration) time.Duration { return quantile(times, 0.5) }
	sides, err := runInTurns(3, median, side(treeWith(nil)), side(pebbleSumming), side(treeWith(summing)), side(treeWith(map[string]string{"merge-engine": "partial-update"})))
	if err != nil {
		return err
	}
	b.reportFaster("aggregation against deduplicate", sides[2], sides[0], 0.7)
	b.reportFaster("partial-update against deduplicate", sides[3], sides[0], 0.7)
	b.reportFaster("aggregation against Pebble with a summing merger", sides[2], sides[1], 1)
	return nil
}

// pebbleMerges is a Pebble store to which each row is written as a merge.
type pebbleMerges struct{ pebbleKeys }

func pebbleSumming(path string, disk vfs.FS) (keyValueStore, error) {
	options := treePeerOptions(disk)
	options.Merger = &pebble.Merger{Name: "counters", Merge: func(_, value []byte) (pebble.ValueMerger, error) {
		sum := new(counterSum)
		return sum, sum.MergeNewer(value)
	}}
	db, err := pebble.Open(path, options)
	return pebbleMerges{pebbleKeys{db}}, err
}

func (s pebbleMerges) write(_ context.Context, rows []row.Row) error {
	batch := s.NewBatch()
	for _, r := range rows {
		_ = batch.Merge(r.Key, r.Value, nil) // Commit reports it.
	}
	return errors.Join(batch.Commit(pebble.NoSync), batch.Close())
}

// counterSum is a pebble.ValueMerger that is written for exactly this document.
type counterSum struct {
	count, cents int64
	status       []byte
}

// add adds a document's counters, and returns its status.
func (s *counterSum) add(value []byte) []byte {
	entries, _ := document.EntriesOf(value)
	for _, into := range [...]*int64{&s.count, &s.cents} {
		_, field, _ := entries.Next()
		whole, _ := field.Int()
		*into += whole
	}
	_, status, _ := entries.Next()
	return status.Text()
}

func (s *counterSum) MergeNewer(value []byte) error {
	s.status = append(s.status[:0], s.add(value)...)
	return nil
}

func (s *counterSum) MergeOlder(value []byte) error {
	s.add(value)
	return nil
}

func (s *counterSum) Finish(bool) ([]byte, io.Closer, error) {
	return appendCounters(nil, s.count, s.cents, s.status), nil, nil
}

// hotKey compares the reads of a key that has had a million updates with those of a key that has had few.
func hotKey(ctx context.Context, b *bench) error {
	const updates, reads = 1_000_000, 200_000
	return inFreshStore(b, treeWith(summing), func(s keyValueStore, _ *countingDisk) error {
		tree := s.(treeKeys)
		if err := errors.Join(counters{rows: 100_000, keys: 100_000}.write(ctx, s), s.compact(ctx)); err != nil {
			return err
		}
		before, err := tree.Writer().Commit(ctx, 1)
		if err = errors.Join(err, counters{rows: updates, keys: 1}.write(ctx, s)); err != nil {
			return err
		}
		read := func(n, times int) (time.Duration, error) {
			key := make([]byte, 16)
			fillKey(key, n)
			start := time.Now()
			for range times {
				if found, err := s.has(key); err != nil || !found {
					return 0, errors.Join(err, fmt.Errorf("key %d is missing", n))
				}
			}
			return time.Since(start), nil
		}
		other := rand.New(rand.NewPCG(0, 0)).IntN(100_000)
		for _, state := range []string{"with updates in the buffer", "after a flush"} {
			first, errFirst := read(0, 1)
			hot, errHot := read(0, reads)
			cold, errCold := read(other, reads)
			if err := errors.Join(errFirst, errHot, errCold, s.flush(ctx)); err != nil {
				return err
			}
			b.reportSlower("200,000 reads of the key, "+state, hot, cold, 2)
			fmt.Printf("          the one read before those: %v\n", first)
		}
		after, err := tree.Writer().Commit(ctx, 1)
		var grown int64
		for _, f := range after.Files() {
			grown += f.Size
		}
		for _, f := range before.Files() {
			grown -= f.Size
		}
		b.report("the key's space", fmt.Sprintf("%d bytes more in files", grown), "bounded, taken as 10 kB", grown < 10_000)
		return err
	})
}
