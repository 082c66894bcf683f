package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

func pebbleBenchmarks() (all []benchmark) {
	for _, scale := range []pebbleScale{{"300MB", 300e6, 8 << 20, 7}, {"3GB", 3e9, 16 << 20, 1}} {
		littered := func(name string, garbage garbageMaker) func(context.Context, *bench) (*pebbleStore, error) {
			return input(name+scale.name, func(ctx context.Context, dir string) (*pebbleStore, error) {
				return buildPebble(ctx, dir, scale, garbage)
			})
		}
		everywhere := littered("everywhere", garbageEverywhere)
		rows := []struct {
			name  string
			store func(context.Context, *bench) (*pebbleStore, error)
			run   func(context.Context, *bench, *pebbleStore) error
		}{
			{"tenth", littered("tenth", garbageInATenth), pebbleTenth},
			{"everywhere", everywhere, pebbleEverywhere},
			{"writer", everywhere, pebbleWriter},
			{"cancel", everywhere, pebbleCancel},
			{"latency", everywhere, pebbleLatency},
		}
		for _, row := range rows {
			all = append(all, benchmark{"pebble/" + scale.name + "/" + row.name, func(ctx context.Context, b *bench) error {
				s, err := row.store(ctx, b)
				if err != nil {
					return err
				}
				fmt.Printf("  a store of %s; median of %d\n", inMB(s.size), scale.runs)
				return row.run(ctx, b, s)
			}})
		}
	}
	return all
}

func pebbleTenth(ctx context.Context, b *bench, s *pebbleStore) error {
	tamp, peer, err := pebbleProcesses(ctx, b, s)
	if err != nil {
		return err
	}
	const work = "whole process"
	b.reportSpeed(work, tamp, peer, 2.5)
	b.reportWritten(work, tamp, peer, 0.3)
	b.reportFreed(work, tamp, peer)
	b.reportPeak(work, tamp, peer, s.size)
	return nil
}

func pebbleEverywhere(ctx context.Context, b *bench, s *pebbleStore) error {
	report := func(work string, tamp, peer pebbleCost) {
		b.reportSpeed(work, tamp, peer, 1)
		b.reportFreed(work, tamp, peer)
		b.reportPeak(work, tamp, peer, s.size)
	}
	costs, err := runInTurns(s.runs, medianCost, s.whileOpen(ctx, byAttach(store.Request{}), 0), s.whileOpen(ctx, byPebble(true), 0))
	if err != nil {
		return err
	}
	report("open and idle", costs[0], costs[1])
	tamp, peer, err := pebbleProcesses(ctx, b, s)
	if err == nil {
		report("whole process", tamp, peer)
	}
	return err
}

func pebbleWriter(ctx context.Context, b *bench, s *pebbleStore) error {
	const writes = 5000
	costs, err := runInTurns(s.runs, medianCost, s.whileOpen(ctx, byAttach(store.Request{}), writes), s.whileOpen(ctx, byPebble(true), writes))
	if err != nil {
		return err
	}
	work := fmt.Sprintf("under %d writes a second", writes)
	b.reportWritten(work, costs[0], costs[1], 1.3)
	b.reportFreed(work, costs[0], costs[1])
	return nil
}

// pebbleProcesses measures `tamp compact`, and the faster form of Pebble's Compact.
func pebbleProcesses(ctx context.Context, b *bench, s *pebbleStore) (tamp, peer pebbleCost, err error) {
	self, err := os.Executable()
	if err != nil {
		return tamp, peer, err
	}
	costs, err := runInTurns(s.runs, medianCost,
		s.asProcess(ctx, b.tamp, "compact"), s.asProcess(ctx, self, pebblePeerSerial), s.asProcess(ctx, self, pebblePeerParallel))
	if err != nil {
		return tamp, peer, err
	}
	if costs[1].time < costs[2].time {
		return costs[0], costs[1], nil
	}
	return costs[0], costs[2], nil
}

func (b *bench) reportSpeed(work string, tamp, peer pebbleCost, least float64) {
	ratio := float64(peer.time) / float64(tamp.time)
	b.report(work+", time", fmt.Sprintf("%v against %v, %.2f times as fast",
		tamp.time.Round(time.Millisecond), peer.time.Round(time.Millisecond), ratio), fmt.Sprint("at least ", least), ratio >= least)
}

func (b *bench) reportWritten(work string, tamp, peer pebbleCost, most float64) {
	ratio := float64(tamp.written) / float64(peer.written)
	b.report(work+", written", fmt.Sprintf("%s against %s, %.2f times as much", inMB(tamp.written), inMB(peer.written), ratio),
		fmt.Sprint("at most ", most), ratio <= most)
}

func (b *bench) reportFreed(work string, tamp, peer pebbleCost) {
	b.report(work+", freed", inMB(tamp.freed)+" against "+inMB(peer.freed), "the same, to within 5%",
		peer.freed > 0 && tamp.freed >= peer.freed*95/100)
}

func (b *bench) reportPeak(work string, tamp, peer pebbleCost, size int64) {
	b.report(work+", peak extra disk", fmt.Sprintf("%s against %s, %d%% of the store", inMB(tamp.peak), inMB(peer.peak), 100*tamp.peak/size),
		"at most 25%", tamp.peak <= size/4)
}

func inMB(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
