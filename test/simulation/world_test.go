// Package simulation drives the real planning, granting and folding functions through
// faults, without I/O. The shells around them are modelled on those of services/.
package simulation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/operation/fold"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed")
	seeds     = flag.Uint64("seeds", 3000, "how many seeds to run")
)

const (
	tick        = 250 * time.Millisecond
	leaseTime   = 3 * time.Second
	grace       = 5 * time.Second
	absentAfter = 8 * time.Second
	// stormTicks have faults. Within calmTicks more, the active operation must end.
	stormTicks, calmTicks = 120, 400
)

// world is NATS, the network and the services.
type world struct {
	random *rand.Rand
	now    time.Time
	storm  bool
	// mischief is the chance of each fault of the network.
	mischief float64
	transit  []delivery

	stores  []plan.Entry
	leaders map[messages.Bucket]string // of hosted buckets
	// revision numbers the leases, and epoch the planners' terms.
	revision, epoch uint64
	plannerLease    grip
	operations      []*operation
	active          *operation

	executors []*executor
	planners  []*planner
	trackers  []*tracker
	stats     *stats
}

// operation is what NATS stores of one.
type operation struct {
	fold.State
	revision int
	events   []fold.Entry
	judge    judge
}

type delivery struct {
	at     time.Time
	arrive func()
}

// grip is a lease as NATS has it.
type grip struct {
	epoch uint64
	until time.Time
}

// process is what every service has.
type process struct {
	*world
	skew time.Duration
	// Until wakes it does nothing: it is down, or frozen.
	wakes time.Time
}

func (p *process) awake() bool      { return !p.now.Before(p.wakes) }
func (p *process) clock() time.Time { return p.now.Add(p.skew) }

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) within(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d)))
}

// send may lose, repeat, delay and so reorder a message.
func (w *world) send(arrive func()) {
	for again := true; again; again = w.storm && w.chance(w.mischief) {
		switch luck := w.random.Float64(); {
		case !w.storm || luck >= 2*w.mischief:
			w.transit = append(w.transit, delivery{w.now, arrive})
		case luck >= w.mischief:
			w.transit = append(w.transit, delivery{w.now.Add(w.within(3 * leaseTime)), arrive})
		}
	}
}

// publish stores an event, lets the planners overhear it, and acknowledges it.
func (w *world) publish(op *operation, e messages.Event, acked func(sequence uint64)) {
	w.send(func() {
		sequence := op.store(e)
		w.send(func() { acked(sequence) })
		for _, p := range w.planners {
			w.send(func() { p.overhear(e) })
		}
	})
}

func (op *operation) store(e messages.Event) uint64 {
	op.events = append(op.events, fold.Entry{Sequence: uint64(len(op.events) + 1), Event: e})
	return uint64(len(op.events))
}

func newWorld(seed uint64, s *stats) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0), storm: true, leaders: map[messages.Bucket]string{}, stats: s}
	w.mischief = []float64{0, 0.03, 0.15}[w.random.IntN(3)]
	for i := range 1 + w.random.IntN(4) {
		w.executors = append(w.executors, &executor{process: process{world: w}, name: fmt.Sprint("e", i)})
	}
	for range 2 {
		w.planners, w.trackers = append(w.planners, &planner{process: process{world: w}}), append(w.trackers, &tracker{process: process{world: w}})
	}
	for i := range 1 + w.random.IntN(12) {
		entry := plan.Entry{Executor: w.anyExecutor().name, Bucket: messages.Bucket{Database: "d", Table: "t", Name: fmt.Sprint(i)}}
		if kind := w.random.IntN(4); kind == 0 {
			entry.Hosted, w.leaders[entry.Bucket] = "table", entry.Executor
		} else if kind == 1 {
			entry.Group = fmt.Sprint("g", w.random.IntN(2))
		}
		w.stores = append(w.stores, entry)
	}
	return w
}

func (w *world) anyExecutor() *executor { return w.executors[w.random.IntN(len(w.executors))] }

func (w *world) step() {
	w.now = w.now.Add(tick)
	if w.storm {
		w.misfortune()
	}
	due := w.transit
	w.transit = nil
	w.random.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	for _, d := range due {
		if d.at.After(w.now) {
			w.transit = append(w.transit, d)
		} else {
			d.arrive()
		}
	}
	for _, p := range w.planners {
		p.step()
	}
	for _, t := range w.trackers {
		t.step()
	}
	for _, e := range w.executors {
		e.step()
	}
	w.checkRunning()
}

func (w *world) misfortune() {
	strike := func(p *process, crash func()) {
		w.stats.faults++
		if w.chance(0.5) {
			crash()
		}
		p.wakes = w.now.Add(w.within(4 * leaseTime))
		if w.chance(0.3) {
			p.skew = w.within(20*time.Second) - 10*time.Second
		}
	}
	switch w.random.IntN(60) {
	case 0, 1:
		e := w.anyExecutor()
		strike(&e.process, func() { e.epoch, e.claim = 0, nil })
	case 2:
		p := w.planners[w.random.IntN(2)]
		strike(&p.process, func() { p.term, p.board = 0, nil })
	case 3:
		t := w.trackers[w.random.IntN(2)]
		strike(&t.process, func() { t.write = nil })
	case 4, 5:
		if entry := w.stores[w.random.IntN(len(w.stores))]; entry.Hosted != "" {
			w.leaders[entry.Bucket] = w.anyExecutor().name
		}
	}
}

// stats show that the seeds reach what they are meant to.
type stats struct {
	faults, lostGrants, moved, conflicts int
	ended                                map[messages.State]int
}

func simulate(seed uint64, s *stats) (failure any) {
	defer func() { failure = recover() }()
	w := newWorld(seed, s)
	for range stormTicks {
		w.step()
	}
	w.storm = false
	for calm := 0; w.active != nil; calm++ {
		w.step()
		if calm == calmTicks {
			failf("the operation does not end: %+v", w.active.Record)
		}
	}
	for _, op := range w.operations {
		op.checkFixed(w.now)
	}
	return nil
}

func TestOperationsKeepTheirPromisesUnderFaults(t *testing.T) {
	s := stats{ended: map[messages.State]int{}}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		if failure := simulate(seed, &s); failure != nil {
			t.Fatalf("%v\nReplay it with: go test ./internal/simulation -seed %d -seeds 1", failure, seed)
		}
	}
	t.Logf("%d seeds: %+v", *seeds, s)
	if reached := []int{s.lostGrants, s.moved, s.conflicts, s.ended[messages.Succeeded], s.ended[messages.Failed], s.ended[messages.Cancelled]}; *seeds >= 100 && slices.Contains(reached, 0) {
		t.Errorf("something was never reached: %+v", s)
	}
}
