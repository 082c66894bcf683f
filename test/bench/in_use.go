package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// ownerInterval gives 100 commits a second.
	ownerInterval = 10 * time.Millisecond
	// ownerBatch is the number of keys that each commit writes.
	ownerBatch = 10
	// ownerHeadStart is how long the owner writes before the first measurement.
	ownerHeadStart = 2 * time.Second
	// estimateTolerance is how far an estimate may be from what is freed, as a share of that.
	estimateTolerance = 0.1
)

func inUseBenchmarks() []benchmark {
	file := input("in-use.db", func(ctx context.Context, path string) (*boltStore, error) {
		return buildBolt(ctx, path, boltScale{bytes: 200e6})
	})
	littered := func(name string, bytes int64, garbage garbageMaker) func(context.Context, *bench) (*pebbleStore, error) {
		return input("in-use-"+name, func(ctx context.Context, dir string) (*pebbleStore, error) {
			return buildPebble(ctx, dir, pebbleScale{bytes: bytes, tableSize: 8 << 20}, garbage)
		})
	}
	return []benchmark{
		{"in-use/bolt/updates", boltInUse(file, false)},
		{"in-use/bolt/appends", boltInUse(file, true)},
		{"in-use/pebble/tenth", pebbleInUse(littered("tenth", 300e6, garbageInATenth))},
		{"in-use/pebble/third", pebbleInUse(littered("third", 225e6, aThirdOverwritten))},
		{"in-use/many-tables", inspectManyTables},
	}
}

// aThirdOverwritten gives each key a new value with a chance of one in three.
func aThirdOverwritten(ctx context.Context, db *pebble.DB, keys int) error {
	random := pebbleRandom(2)
	err := writeEach(ctx, db, keys, func(batch *pebble.Batch, i int) error {
		if random.IntN(3) != 0 {
			return nil
		}
		return batch.Set(pebbleKey(i), pebbleValue(random), nil)
	})
	return errors.Join(err, db.Flush())
}

// boltInUse measures a file whose owner either appends keys or updates random ones.
func boltInUse(file func(context.Context, *bench) (*boltStore, error), appends bool) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		s, err := file(ctx, b)
		if err != nil {
			return err
		}
		fmt.Printf("  a file of %s\n", inMB(s.size))
		random := pebbleRandom(3)
		values := randomValues()
		last := s.keys()
		nextKey := func() []byte {
			if !appends {
				return s.liveKey(random)
			}
			last++
			return keyOf(last)
		}
		write := func(tx *bbolt.Tx) (err error) {
			for range ownerBatch {
				err = errors.Join(err, tx.Bucket(boltBucket).Put(nextKey(), values()[:boltValueSize]))
			}
			return err
		}
		return s.withCopy(func(path string) error {
			db, err := bbolt.Open(path, 0o600, nil)
			if err != nil {
				return err
			}
			return b.measureInUse(ctx, path, func() error { return db.Update(write) }, db.Close)
		})
	}
}

// pebbleInUse measures a store twice. An owner without automatic compactions keeps the
// garbage, whereas an ordinary one may free it before or during a measurement.
func pebbleInUse(littered func(context.Context, *bench) (*pebbleStore, error)) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		s, err := littered(ctx, b)
		if err != nil {
			return err
		}
		owners := []struct {
			name    string
			options *pebble.Options
		}{
			{"off", manualOnly()},
			{"on", pebbleOptions()},
		}
		for _, owner := range owners {
			fmt.Printf("  a store of %s, with automatic compactions %s\n", inMB(s.size), owner.name)
			err := s.withCopy(func(dir string) error {
				db, err := pebble.Open(dir, owner.options)
				if err != nil {
					return err
				}
				random := pebbleRandom(3)
				commit := func() (err error) {
					batch := db.NewBatch()
					for range ownerBatch {
						err = errors.Join(err, batch.Set(pebbleKey(random.IntN(s.keys())), pebbleValue(random), nil))
					}
					return errors.Join(err, batch.Commit(pebble.Sync), batch.Close())
				}
				return b.measureInUse(ctx, dir, commit, db.Close)
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// measureInUse estimates the open store at path while its owner commits. It then closes the
// store, compacts it, and reports the estimates against what that has freed.
func (b *bench) measureInUse(ctx context.Context, path string, commit, closeStore func() error) error {
	start := time.Now()
	commits := 0
	stop := repeatEvery(ownerInterval, func() error {
		// The owner makes up for lost time, so that tamp gains nothing by starving it.
		for due := int(time.Since(start) / ownerInterval); commits < due; commits++ {
			if err := commit(); err != nil {
				return err
			}
		}
		return nil
	})
	errSleep := wait.Sleep(ctx, ownerHeadStart)
	info, inspectTime, errInspect := b.inspect(ctx, path)
	dryRun, dryRunTime, errDryRun := b.compact(ctx, path, "--dry-run")
	errOwner := stop()
	rate := float64(commits) / time.Since(start).Seconds()
	if err := errors.Join(errSleep, errInspect, errDryRun, errOwner, closeStore()); err != nil {
		return err
	}
	if !info.InUse || dryRun.Estimate == nil || !dryRun.Estimate.InUse {
		return errors.New("tamp did not say that the store is in use")
	}
	freed, err := b.freedByCompaction(ctx, path)
	if err != nil {
		return err
	}
	b.reportEstimate("inspect", info.Reclaimable, freed, inspectTime)
	b.reportEstimate("dry run", dryRun.Estimate.Freed, freed, dryRunTime)
	fmt.Printf("          the owner made %.0f commits a second\n", rate)
	return nil
}

// inspectManyTables measures a closed store that is too large to be read whole in the time.
func inspectManyTables(ctx context.Context, b *bench) error {
	const limit = 5 * time.Second
	s, err := buildPebble(ctx, filepath.Join(b.dir, "store"), pebbleScale{bytes: 750e6, tableSize: 37 << 10}, aThirdOverwritten)
	if err != nil {
		return err
	}
	tables, err := filepath.Glob(filepath.Join(s.dir, "*.sst"))
	if err != nil {
		return err
	}
	fmt.Printf("  a closed store of %s in %d tables\n", inMB(s.size), len(tables))
	info, took, err := b.inspect(ctx, s.dir)
	if err != nil {
		return err
	}
	b.report("inspect, time", took.Round(time.Millisecond).String(), "a few seconds, taken as "+limit.String(), took <= limit)
	freed, err := b.freedByCompaction(ctx, s.dir)
	if err != nil {
		return err
	}
	b.reportEstimate("inspect", info.Reclaimable, freed, took)
	return nil
}

func (b *bench) reportEstimate(work string, estimate, freed int64, took time.Duration) {
	off := float64(estimate-freed) / float64(max(freed, 1))
	measured := fmt.Sprintf("%s against %s freed, %+.1f%%, in %v", inMB(estimate), inMB(freed), 100*off, took.Round(time.Millisecond))
	b.report(work, measured, fmt.Sprintf("within %.0f%%", 100*estimateTolerance), math.Abs(off) <= estimateTolerance)
}

// freedByCompaction runs `tamp compact` on a closed store.
func (b *bench) freedByCompaction(ctx context.Context, path string) (int64, error) {
	status, _, err := b.compact(ctx, path)
	if err != nil {
		return 0, err
	}
	if status.Result == nil {
		return 0, errors.New("the compaction has no result")
	}
	if status.Result.Skipped != "" {
		fmt.Println("          the compaction left the store alone:", status.Result.Skipped)
	}
	return status.Result.Freed(), nil
}

// inspect runs and times `tamp inspect` on one store.
func (b *bench) inspect(ctx context.Context, path string) (store.Info, time.Duration, error) {
	return firstOf[store.Info](ctx, b, "stores", "inspect", path)
}

// compact runs and times `tamp compact` on one store.
func (b *bench) compact(ctx context.Context, args ...string) (messages.BucketStatus, time.Duration, error) {
	return firstOf[messages.BucketStatus](ctx, b, "results", append([]string{"compact"}, args...)...)
}

// firstOf runs and times tamp, and returns the first element of a list in its JSON output.
func firstOf[T any](ctx context.Context, b *bench, list string, args ...string) (first T, took time.Duration, err error) {
	took, output, err := timeProcess(ctx, b.tamp, append(args, "--json")...)
	if err != nil {
		return first, took, err
	}
	var document map[string]json.RawMessage
	if err := json.Unmarshal(output, &document); err != nil {
		return first, took, err
	}
	var elements []T
	if err := json.Unmarshal(document[list], &elements); err != nil {
		return first, took, err
	}
	if len(elements) == 0 {
		return first, took, fmt.Errorf("tamp printed no %s: %s", list, output)
	}
	return elements[0], took, nil
}
