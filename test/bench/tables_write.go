package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/streams"
)

func tableWrite(ctx context.Context, b *bench) error {
	led, errLed := writeRates(ctx, b, 1)
	alone, errAlone := writeRates(ctx, b, 0)
	if err := errors.Join(errLed, errAlone); err != nil {
		return err
	}
	share := led.tamp / led.bare
	b.report("batched writes", fmt.Sprintf("%.0f MB/s against %.0f MB/s of bare publishing, %.0f%%; %.0f MB/s with the snapshot after them",
		led.tamp, led.bare, 100*share, led.committed), "at least 70%", share >= 0.7)
	fmt.Printf("          with no executor on these cores: %.0f MB/s against %.0f MB/s, %.0f%%\n", alone.tamp, alone.bare, 100*alone.tamp/alone.bare)
	return nil
}

// rates are in MB a second.
type rates struct{ tamp, committed, bare float64 }

func writeRates(ctx context.Context, b *bench, executors int) (got rates, err error) {
	const writes, runs = 500, 5
	err = tableSetup{executors: executors, buckets: 4}.run(ctx, b, func(h *hostedTable) error {
		if _, err := h.js.CreateStream(ctx, jetstream.StreamConfig{Name: "BARE", Subjects: []string{"bare.>"}}); err != nil {
			return err
		}
		var tamp, committed, bare [runs]time.Duration
		var bytes int
		for run := range runs {
			rows := make([][]messages.Row, writes)
			batches := make([][]catalog.Batch, writes)
			for i := range rows {
				rows[i] = tableRows(run*writes+i, documentSize)
				batches[i] = h.batchesOf(rows[i])
				for _, batch := range batches[i] {
					bytes += len(batch)
				}
			}
			var errBare, errTamp error
			bare[run], errBare = runFourAtATime(writes, func(i int) error { return h.publishBare(batches[i]) })
			start := time.Now()
			tamp[run], errTamp = runFourAtATime(writes, func(i int) error {
				_, err := h.table.Write(ctx, rows[i]...)
				return err
			})
			err := errors.Join(errBare, errTamp)
			if executors > 0 { // This also leaves the executor idle for the next bare run.
				err = errors.Join(err, h.commit(""))
			}
			if err != nil {
				return err
			}
			committed[run] = time.Since(start)
		}
		rate := func(times [runs]time.Duration) float64 {
			return float64(bytes) / runs / 1e6 / quantile(times[:], 0.5).Seconds()
		}
		got = rates{rate(tamp), rate(committed), rate(bare)}
		return nil
	})
	return got, err
}

// batchesOf gives the messages that Write makes of rows, while each bucket's fit in one.
func (h *hostedTable) batchesOf(rows []messages.Row) []catalog.Batch {
	batches := make([]catalog.Batch, h.table.Definition().Buckets)
	for _, r := range rows {
		bucket := h.bucketOf(r.Key)
		batches[bucket] = batches[bucket].Add(row.Row{Key: []byte(r.Key), Value: r.Value})
	}
	return batches
}

// publishBare sends batches side by side, as Write does.
func (h *hostedTable) publishBare(batches []catalog.Batch) error {
	var group errgroup.Group
	for bucket, batch := range batches {
		group.Go(func() error {
			_, err := h.js.Publish(h.ctx, fmt.Sprint("bare.", bucket), batch)
			return err
		})
	}
	return group.Wait()
}

func tableSnapshot(ctx context.Context, b *bench) error {
	const old, added = 500, 5
	setup := tableSetup{executors: 1, buckets: 4, options: map[string]string{"commit.interval": "1 h"}}
	return setup.run(ctx, b, func(h *hostedTable) error {
		if err := errors.Join(h.fill(0, old), h.commit(messages.FullRound)); err != nil {
			return err
		}
		before, errFiles := h.localFiles()
		chunks, errChunks := h.nc.SubscribeSync("$O." + streams.Snapshots + ".C.>")
		if err := errors.Join(errFiles, errChunks, h.fill(old, old+added), h.commit("")); err != nil {
			return err
		}
		_, uploaded, errChunks := chunks.Pending()
		after, errFiles := h.localFiles()
		if err := errors.Join(errFiles, errChunks); err != nil {
			return err
		}
		var fresh, all int64
		for file := range after {
			all += file.size
			if !before[file] {
				fresh += file.size
			}
		}
		if uploaded == 0 {
			return errors.New("no upload was seen")
		}
		b.report("a snapshot after 1% more rows", fmt.Sprintf("%s bytes uploaded, for %s in new files, of %s in all",
			humanize.Comma(int64(uploaded)), humanize.Comma(fresh), humanize.Comma(all)), "only the new files", int64(uploaded) <= fresh)
		return nil
	})
}

// localFile is one version of a file in an executor's directory.
type localFile struct {
	path          string
	size, changed int64
}

func (h *hostedTable) localFiles() (map[localFile]bool, error) {
	files := map[localFile]bool{}
	return files, filepath.WalkDir(h.data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			files[localFile{path, info.Size(), info.ModTime().UnixNano()}] = true
		}
		return err
	})
}

func tableMemory(ctx context.Context, b *bench) error {
	// Writes are joined so that each bucket gets full batches, and no timer empties the
	// buffers: only the budget holds the memory down.
	const budget, size, joined, writes = 256 << 20, 1000, 30, 36
	setup := tableSetup{
		executors: 1, buckets: 256,
		flags: []string{fmt.Sprint("--table-memory=", budget, "B")}, options: map[string]string{"commit.interval": "1 h"},
	}
	return setup.run(ctx, b, func(h *hostedTable) error {
		peak := watchMemory(h.executors["executor-0"].Process.Pid)
		_, err := runFourAtATime(writes, func(i int) error {
			var rows []messages.Row
			for part := range joined {
				rows = append(rows, tableRows(i*joined+part, size)...)
			}
			_, err := h.table.Write(ctx, rows...)
			return err
		})
		err = errors.Join(err, h.commit(""), wantRows(ctx, h.table, writes*joined*rowsPerWrite)) // The scan also fills the cache.
		most := peak()
		switch {
		case err != nil:
			return err
		case most == 0:
			return errors.New("measuring memory needs Linux's /proc")
		}
		b.report("one executor with 256 buckets, through 1 GiB of writes and a scan", humanize.IBytes(uint64(most))+" at most",
			humanize.IBytes(budget)+", its --table-memory", most <= budget)
		return nil
	})
}
