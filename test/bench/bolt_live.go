package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/base/wait"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/store"
)

// transactor is what plain bbolt, tamp and the locking peer have in common.
type transactor interface {
	View(func(*bbolt.Tx) error) error
	Update(func(*bbolt.Tx) error) error
	Close() error
}

type compactor interface {
	transactor
	Compact(context.Context, store.Request) (store.Result, error)
}

func (s *boltStore) get(db transactor, random *rand.Rand) error {
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Bucket(boltBucket).Get(s.liveKey(random)) == nil {
			return errors.New("a key is missing")
		}
		return nil
	})
}

func (s *boltStore) put(db transactor, random *rand.Rand) error {
	return db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket(boltBucket).Put(s.liveKey(random), make([]byte, boltValueSize))
	})
}

// lockingDB is the peer of a live compaction. It blocks all transactions while it
// compacts, as briefly as bbolt.Compact allows: it syncs once, never remaps, and frees the
// old file after unlocking.
type lockingDB struct {
	mu   sync.RWMutex
	db   *bbolt.DB
	path string
}

func (l *lockingDB) View(fn func(*bbolt.Tx) error) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.db.View(fn)
}

func (l *lockingDB) Update(fn func(*bbolt.Tx) error) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.db.Update(fn)
}

func (l *lockingDB) Close() error { return l.db.Close() }

func (l *lockingDB) Compact(context.Context, store.Request) (store.Result, error) {
	const txMaxSize = 1 << 20
	info, err := os.Stat(l.path)
	if err != nil {
		return store.Result{}, err
	}
	next, err := bbolt.Open(l.path+boltPeerSuffix, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true, InitialMmapSize: int(info.Size())})
	if err != nil {
		return store.Result{}, err
	}
	l.mu.Lock()
	start := time.Now()
	spare := next
	if err = errors.Join(bbolt.Compact(next, l.db, txMaxSize), next.Sync()); err == nil {
		err = errors.Join(os.Rename(next.Path(), l.path), disk.SyncDir(filepath.Dir(l.path)))
		next.NoSync = false
		next.NoGrowSync = false
		l.db, spare = next, l.db
	}
	pause := time.Since(start)
	l.mu.Unlock()
	return store.Result{Pause: pause}, errors.Join(err, spare.Close())
}

// restPerByte is about how long tamp's compaction takes for each byte of the file.
const restPerByte = 3 * time.Nanosecond

// restingDB only waits in place of a compaction, which shows the delays that the owner has anyway.
type restingDB struct {
	*bbolt.DB
	rest time.Duration
}

func (r restingDB) Compact(ctx context.Context, _ store.Request) (store.Result, error) {
	return store.Result{}, wait.Sleep(ctx, r.rest)
}

// boltWorst is the longest write, read and hold of the writers' lock.
type boltWorst struct{ write, read, pause time.Duration }

func medianWorst(runs []boltWorst) boltWorst {
	return boltWorst{
		write: medianBy(runs, func(w boltWorst) time.Duration { return w.write }),
		read:  medianBy(runs, func(w boltWorst) time.Duration { return w.read }),
		pause: medianBy(runs, func(w boltWorst) time.Duration { return w.pause }),
	}
}

// boltWrite measures the slowest calls during a compaction. It remembers the pause of the
// smaller file, to compare the larger file's with it.
type boltWrite struct {
	smaller string
	pause   time.Duration
}

func (w *boltWrite) run(ctx context.Context, b *bench, s *boltStore) error {
	worst, err := runInTurns(s.runs, medianWorst,
		s.underLoad(ctx, func(path string) (compactor, error) { return bolt.Open(path, 0o600, nil) }),
		s.underLoad(ctx, func(path string) (compactor, error) {
			db, err := bbolt.Open(path, 0o600, nil)
			return &lockingDB{db: db, path: path}, err
		}),
		s.underLoad(ctx, func(path string) (compactor, error) {
			db, err := bbolt.Open(path, 0o600, nil)
			return restingDB{db, time.Duration(s.size) * restPerByte}, err
		}))
	if err != nil {
		return err
	}
	tamp, peer, resting := worst[0], worst[1], worst[2]
	ratio := float64(peer.write) / float64(tamp.write)
	b.report("worst synced write at 300 commits a second", fmt.Sprintf("%s, %.1f times shorter", formatComparison(tamp.write, peer.write), ratio),
		fmt.Sprint("at least ", s.shorter), ratio >= s.shorter)
	fmt.Printf("          plain bbolt with no compaction, for about as long: the worst write takes %v, and the worst read %v\n", resting.write, resting.read)
	b.report("worst read", formatComparison(tamp.read, peer.read), "shorter", tamp.read < peer.read)
	b.report("lock held", formatComparison(tamp.pause, peer.pause), "the budget, "+bolt.DefaultPause.String(), tamp.pause <= bolt.DefaultPause)
	if w.smaller != "" {
		b.report("lock held as the file grows", formatComparison(tamp.pause, w.pause)+" at "+w.smaller,
			"no longer, to within 1ms", tamp.pause <= w.pause+time.Millisecond)
	}
	w.smaller = s.name
	w.pause = tamp.pause
	return nil
}

// underLoad compacts under 300 synced writes and 1,000 reads a second. They go
// on for a moment afterwards, since a side may leave work behind.
func (s *boltStore) underLoad(ctx context.Context, open func(path string) (compactor, error)) func() (boltWorst, error) {
	return func() (worst boltWorst, err error) {
		err = s.withCopy(func(path string) error {
			db, err := open(path)
			if err != nil {
				return err
			}
			reader := rand.New(rand.NewPCG(1, 0))
			writer := rand.New(rand.NewPCG(2, 0))
			if err := s.put(db, writer); err != nil { // The first write is slow even without a compaction.
				return errors.Join(err, db.Close())
			}
			stopReads := trackSlowestCall(&worst.read, time.Millisecond, func() error { return s.get(db, reader) })
			stopWrites := trackSlowestCall(&worst.write, time.Second/300, func() error { return s.put(db, writer) })
			result, err := db.Compact(ctx, store.Request{})
			worst.pause = result.Pause
			err = errors.Join(err, wait.Sleep(ctx, 100*time.Millisecond), stopReads(), stopWrites(), db.Close())
			if _, rested := db.(restingDB); rested {
				return err
			}
			return errors.Join(err, s.checkShrunk(path))
		})
		return worst, err
	}
}

// trackSlowestCall repeats call at each interval until stop is called, and keeps its
// longest time in worst.
func trackSlowestCall(worst *time.Duration, interval time.Duration, call func() error) (stop func() error) {
	return repeatEvery(interval, func() error {
		start := time.Now()
		err := call()
		*worst = max(*worst, time.Since(start))
		return err
	})
}

func boltOverhead(ctx context.Context, b *bench, s *boltStore) error {
	var views, updates []float64
	compare := func(into *[]float64, calls int, call func(transactor, *rand.Rand) error) func(tamp, plain transactor) error {
		return func(tamp, plain transactor) error {
			if err := errors.Join(touchAll(tamp), touchAll(plain)); err != nil {
				return err
			}
			ratio, err := interleave(ctx, [2]transactor{tamp, plain}, calls, call)
			*into = append(*into, ratio)
			return err
		}
	}
	for run := range s.runs {
		err := s.withCopy(func(first string) error {
			return s.withCopy(func(second string) error {
				if run%2 == 1 {
					first, second = second, first
				}
				// The readers share a file, because two copies differ by more than the overhead.
				return errors.Join(
					withBoth(first, first, bbolt.Options{ReadOnly: true}, compare(&views, 1000, s.get)),
					withBoth(first, second, bbolt.Options{NoSync: true}, compare(&updates, 4, s.put)))
			})
		})
		if err != nil {
			return err
		}
	}
	report := func(work string, ratio float64) {
		b.report(work, fmt.Sprintf("%.3f times as long as plain bbolt", ratio), "at most 1.05", ratio <= 1.05)
	}
	report("View with one Get", medianRatio(views))
	report("Update with NoSync", medianRatio(updates))
	return nil
}

// touchAll reads every page into the map before a measurement. A first touch costs more
// than a View, and its cost depends on where the system has put the page and not on the
// side.
func touchAll(db transactor) error {
	return db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket(boltBucket).ForEach(func(_, _ []byte) error { return nil })
	})
}

// withBoth opens one file with tamp, and one with plain bbolt.
func withBoth(forTamp, forPlain string, options bbolt.Options, use func(tamp, plain transactor) error) error {
	options.FreelistType = bbolt.DefaultOptions.FreelistType
	tamp, err := bolt.Open(forTamp, 0o600, &options)
	if err != nil {
		return err
	}
	plain, err := bbolt.Open(forPlain, 0o600, &options)
	if err != nil {
		return errors.Join(err, tamp.Close())
	}
	return errors.Join(use(tamp, plain), tamp.Close(), plain.Close())
}

// interleave returns the first side's time divided by the second's, as the median of many
// short rounds. The sides use the same keys, and take turns to go first.
func interleave(ctx context.Context, sides [2]transactor, calls int, call func(transactor, *rand.Rand) error) (float64, error) {
	ratios := make([]float64, 401)
	for round := range ratios {
		var took [2]time.Duration
		for _, side := range [2]int{round % 2, 1 - round%2} {
			random := rand.New(rand.NewPCG(uint64(round), 0))
			start := time.Now()
			for range calls {
				if err := call(sides[side], random); err != nil {
					return 0, err
				}
			}
			took[side] = time.Since(start)
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		ratios[round] = float64(took[0]) / float64(took[1])
	}
	return medianRatio(ratios), nil
}

func medianRatio(ratios []float64) float64 {
	slices.Sort(ratios)
	return ratios[len(ratios)/2]
}

// boltLargeCommits compacts under a writer that never rests, and whose commits each change many scattered keys.
func boltLargeCommits(ctx context.Context, b *bench) error {
	const keysPerCommit = 20_000
	s, err := buildBolt(ctx, filepath.Join(b.dir, "store.db"), boltScale{bytes: 200e6})
	if err != nil {
		return err
	}
	db, err := bolt.Open(s.path, 0o600, nil)
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(2, 0))
	var commits []time.Duration
	stop := repeatEvery(time.Microsecond, func() error {
		var start time.Time
		err := db.Update(func(tx *bbolt.Tx) (err error) {
			start = time.Now()
			for range keysPerCommit {
				err = errors.Join(err, tx.Bucket(boltBucket).Put(s.liveKey(random), binary.AppendUvarint(make([]byte, boltValueSize), random.Uint64())))
			}
			return err
		})
		commits = append(commits, time.Since(start))
		return err
	})
	result, errCompact := db.Compact(ctx, store.Request{})
	if err := errors.Join(stop(), db.Close()); err != nil {
		return err
	}
	commit := quantile(commits, 0.5)
	b.report("compaction", fmt.Sprintf("%v, with the error %v", result.Duration.Round(time.Millisecond), errCompact), "no error", errCompact == nil)
	b.report("lock held, against one commit", formatComparison(result.Pause, commit), "about the same, taken as twice", result.Pause <= 2*commit)
	return nil
}
