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
	// Faults are injected for faultTicks. The active operation must then end within
	// recoveryTicks.
	faultTicks    = 120
	recoveryTicks = 400
)

// world simulates NATS, the network and the services.
type world struct {
	random *rand.Rand
	now    time.Time
	// faulty is set while faults are injected.
	faulty bool
	// networkFaultRate is the chance that a message is lost, and also the chance that it is
	// delayed or repeated.
	networkFaultRate float64
	inFlight         []delivery

	stores  []plan.Entry
	leaders map[messages.Bucket]string // leaders holds the executor that leads each hosted bucket.
	// revision numbers the executors' leases, and epoch numbers the planners' terms.
	revision, epoch uint64
	plannerLease    lease
	operations      []*operation
	active          *operation

	executors []*executor
	planners  []*planner
	trackers  []*tracker
	stats     *stats
}

// operation is what NATS stores of an operation, and the oracle that checks it.
type operation struct {
	fold.State
	revision int
	events   []fold.Entry
	oracle   oracle
}

// delivery is a message on its way.
type delivery struct {
	at      time.Time
	deliver func()
}

// lease is a lease as NATS stores it.
type lease struct {
	epoch uint64
	until time.Time
}

// process holds what every simulated service has: a skewed clock, and a time until which
// it is down.
type process struct {
	*world
	skew time.Duration
	// resumeAt is when the process runs again after a crash or a freeze.
	resumeAt time.Time
}

func (p *process) running() bool    { return !p.now.Before(p.resumeAt) }
func (p *process) clock() time.Time { return p.now.Add(p.skew) }

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) randomDuration(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d)))
}

// send queues a message. While faults are injected, it may lose, repeat or delay the
// message, and so reorder it.
func (w *world) send(deliver func()) {
	for again := true; again; again = w.faulty && w.chance(w.networkFaultRate) {
		switch roll := w.random.Float64(); {
		case !w.faulty || roll >= 2*w.networkFaultRate:
			w.inFlight = append(w.inFlight, delivery{w.now, deliver})
		case roll >= w.networkFaultRate:
			w.inFlight = append(w.inFlight, delivery{w.now.Add(w.randomDuration(3 * leaseTime)), deliver})
		}
	}
}

// publish stores an event, acknowledges it, and passes it on to the planners.
func (w *world) publish(op *operation, e messages.Event, acked func(sequence uint64)) {
	w.send(func() {
		sequence := op.store(e)
		w.send(func() { acked(sequence) })
		for _, p := range w.planners {
			w.send(func() { p.handleEvent(e) })
		}
	})
}

func (op *operation) store(e messages.Event) uint64 {
	op.events = append(op.events, fold.Entry{Sequence: uint64(len(op.events) + 1), Event: e})
	return uint64(len(op.events))
}

func newWorld(seed uint64, s *stats) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0), faulty: true, leaders: map[messages.Bucket]string{}, stats: s}
	w.networkFaultRate = []float64{0, 0.03, 0.15}[w.random.IntN(3)]
	for i := range 1 + w.random.IntN(4) {
		w.executors = append(w.executors, &executor{process: process{world: w}, name: fmt.Sprint("e", i)})
	}
	for range 2 {
		w.planners = append(w.planners, &planner{process: process{world: w}})
		w.trackers = append(w.trackers, &tracker{process: process{world: w}})
	}
	for i := range 1 + w.random.IntN(12) {
		entry := plan.Entry{Executor: w.randomExecutor().name, Bucket: messages.Bucket{Database: "d", Table: "t", Name: fmt.Sprint(i)}}
		if kind := w.random.IntN(4); kind == 0 {
			entry.Hosted, w.leaders[entry.Bucket] = "table", entry.Executor
		} else if kind == 1 {
			entry.Group = fmt.Sprint("g", w.random.IntN(2))
		}
		w.stores = append(w.stores, entry)
	}
	return w
}

func (w *world) randomExecutor() *executor { return w.executors[w.random.IntN(len(w.executors))] }

// step advances the clock by one tick, delivers the messages that are due, runs each
// service once and checks the result.
func (w *world) step() {
	w.now = w.now.Add(tick)
	if w.faulty {
		w.injectFault()
	}
	due := w.inFlight
	w.inFlight = nil
	w.random.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	for _, d := range due {
		if d.at.After(w.now) {
			w.inFlight = append(w.inFlight, d)
		} else {
			d.deliver()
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

// injectFault may crash or freeze a service, or move a hosted bucket's leader.
func (w *world) injectFault() {
	interrupt := func(p *process, crash func()) {
		w.stats.faults++
		if w.chance(0.5) {
			crash()
		}
		p.resumeAt = w.now.Add(w.randomDuration(4 * leaseTime))
		if w.chance(0.3) {
			p.skew = w.randomDuration(20*time.Second) - 10*time.Second
		}
	}
	switch w.random.IntN(60) {
	case 0, 1:
		e := w.randomExecutor()
		interrupt(&e.process, func() { e.epoch, e.claim = 0, nil })
	case 2:
		p := w.planners[w.random.IntN(2)]
		interrupt(&p.process, func() { p.term, p.board = 0, nil })
	case 3:
		t := w.trackers[w.random.IntN(2)]
		interrupt(&t.process, func() { t.write = nil })
	case 4, 5:
		if entry := w.stores[w.random.IntN(len(w.stores))]; entry.Hosted != "" {
			w.leaders[entry.Bucket] = w.randomExecutor().name
		}
	}
}

// stats counts rare situations, to show that the seeds reach them.
type stats struct {
	faults, lostGrants, moved, conflicts int
	ended                                map[messages.State]int
}

// simulate runs one seed, and returns the failure that a check found, or nil.
func simulate(seed uint64, s *stats) (failure any) {
	defer func() { failure = recover() }()
	w := newWorld(seed, s)
	for range faultTicks {
		w.step()
	}
	w.faulty = false
	for ticks := 0; w.active != nil; ticks++ {
		w.step()
		if ticks == recoveryTicks {
			failf("the operation is %+v, want it to have ended after the faults stopped", w.active.Record)
		}
	}
	for _, op := range w.operations {
		op.checkUnchangedAfterEnd(w.now)
	}
	return nil
}

func TestOperationsKeepTheirPromisesUnderFaults(t *testing.T) {
	s := stats{ended: map[messages.State]int{}}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		if failure := simulate(seed, &s); failure != nil {
			t.Fatalf("%v\nReplay it with: go -C test test ./simulation -seed %d -seeds 1", failure, seed)
		}
	}
	t.Logf("%d seeds: %+v", *seeds, s)
	if reached := []int{s.lostGrants, s.moved, s.conflicts, s.ended[messages.Succeeded], s.ended[messages.Failed], s.ended[messages.Cancelled]}; *seeds >= 100 && slices.Contains(reached, 0) {
		t.Errorf("the seeds reached %+v, want lost grants, moves, conflicts and every kind of end", s)
	}
}
