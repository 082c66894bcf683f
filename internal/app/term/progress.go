package term

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// display shows the running jobs of an operation.
type display interface {
	update(op messages.Operation, meters map[messages.Grant]meter)
	close()
}

// Follow shows op's progress until it ends. It returns the last record seen,
// also with an error.
func (p *Printer) Follow(ctx context.Context, c *client.Client, op messages.Operation, name Naming) (messages.Operation, error) {
	if op.State.Terminal() {
		return op, nil
	}
	var shown display = &lines{out: p.Stderr, name: name}
	if p.Stderr.terminal {
		shown = newBars(p.Stderr, name)
	}
	defer shown.close()

	var meters map[messages.Grant]meter
	waits := map[messages.Wait]bool{}
	for next, err := range c.Watch(ctx, op.ID) {
		if err != nil {
			return op, err
		}
		if next.State != op.State && (next.State == messages.Paused || op.State == messages.Paused && next.State == messages.Running) {
			p.Stderr.Say("the operation is %s", next.State)
		}
		op = next
		printed := waits
		waits = map[messages.Wait]bool{}
		for _, wait := range op.Waits {
			waits[wait] = true
			if !printed[wait] {
				p.Stderr.Say("%s: waiting: %s", name(wait.Bucket, wait.Executor), wait.Reason)
			}
		}
		earlier := meters
		meters = make(map[messages.Grant]meter, len(op.Jobs))
		for _, job := range op.Jobs {
			meters[job.Grant] = earlier[job.Grant].observe(job.Progress, time.Now())
		}
		shown.update(op, meters)
	}
	if !op.State.Terminal() {
		return op, cmp.Or(ctx.Err(), store.Errorf(store.CodeUnavailable, "lost sight of the operation; see `%s`", p.Hint("get", op.ID)))
	}
	return op, nil
}

// meter holds a job's progress and its rate within the current phase.
type meter struct {
	now   store.Progress // the latest progress
	seen  time.Time      // when now was seen
	first store.Progress // the first progress of this phase
	since time.Time      // when first was seen
	rate  float64        // bytes a second, or 0 while unknown
}

// observe returns the meter after it has seen progress p at the given time.
func (m meter) observe(p store.Progress, at time.Time) meter {
	switch {
	case m.since.IsZero():
		m = meter{now: p, first: p, since: at}
	case p.Phase != m.now.Phase || p.Done < m.now.Done:
		m = meter{since: m.seen} // The new phase began at zero, after the last record.
	}
	// Two records in quick succession say nothing about the rate.
	if passed := at.Sub(m.since); p.Done > m.now.Done && passed >= 200*time.Millisecond {
		m.rate = float64(p.Done-m.first.Done) / passed.Seconds()
	}
	m.now = p
	m.seen = at
	return m
}

func (m meter) phase() string { return cmp.Or(string(m.now.Phase), "start") }

// figures returns the bytes, the rate and the time left, as far as they are known.
func (m meter) figures() string {
	p := m.now
	var out string
	switch {
	case p.Waiting != "":
		return "waiting: " + p.Waiting
	case p.Total > 0:
		out = Size(p.Done) + "/" + Size(p.Total)
	case p.Done > 0:
		out = Size(p.Done)
	}
	if m.rate > 0 {
		out += fmt.Sprintf("  %s/s", Size(int64(m.rate)))
		if seconds := float64(p.Total-p.Done) / m.rate; seconds > 0 && seconds < messages.MaxTimeout.Seconds() {
			out += fmt.Sprintf("  %s left", time.Duration(seconds+1)*time.Second)
		}
	}
	return out
}

// describe returns the phase and the figures as one text.
func (m meter) describe() string {
	switch figures := m.figures(); {
	case figures == "":
		return m.phase()
	case m.now.Phase == "": // a service is also started again outside any phase
		return figures
	default:
		return m.phase() + " " + figures
	}
}

// lineInterval is the least time between lines about one phase of one job, to keep logs short.
const lineInterval = 5 * time.Second

// lines is the display for logs and pipes.
type lines struct {
	out      *Screen
	name     Naming
	printed  map[messages.Grant]line
	finished map[int]bool
}

// line is the progress that was last printed for a job, and when.
type line struct {
	progress store.Progress
	at       time.Time
}

func (l *lines) update(op messages.Operation, meters map[messages.Grant]meter) {
	finished := make(map[int]bool, len(op.Recent))
	for _, b := range op.Recent {
		finished[b.Index] = true
		switch {
		case l.finished[b.Index]:
		case b.Result != nil:
			l.out.Say("%s: done, %s", l.name(b.Bucket, b.Executor), outcome(*b.Result))
		default:
			l.out.Say("%s: %s", l.name(b.Bucket, b.Executor), b.State)
		}
	}
	printed := make(map[messages.Grant]line, len(op.Jobs))
	for _, job := range op.Jobs {
		last, seen := l.printed[job.Grant]
		p := job.Progress
		if !seen || p.Phase != last.progress.Phase || p.Waiting != last.progress.Waiting || p != last.progress && time.Since(last.at) >= lineInterval {
			l.out.Say("%s: %s", l.name(job.Bucket, job.Executor), meters[job.Grant].describe())
			last = line{progress: p, at: time.Now()}
		}
		printed[job.Grant] = last
	}
	l.printed = printed
	l.finished = finished
}

func (l *lines) close() {}
