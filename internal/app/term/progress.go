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
		told := waits
		waits = map[messages.Wait]bool{}
		for _, wait := range op.Waits {
			if waits[wait] = true; !told[wait] {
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

// meter is a job's progress and its pace within the current phase.
type meter struct {
	now, first  store.Progress
	since, seen time.Time // of first and of now
	rate        float64   // bytes a second, or 0 while unknown
}

func (m meter) observe(p store.Progress, at time.Time) meter {
	switch {
	case m.since.IsZero():
		m = meter{now: p, first: p, since: at}
	case p.Phase != m.now.Phase || p.Done < m.now.Done:
		m = meter{since: m.seen} // it began from nothing, after the last record
	}
	// Two records in quick succession say nothing of the pace.
	if passed := at.Sub(m.since); p.Done > m.now.Done && passed >= 200*time.Millisecond {
		m.rate = float64(p.Done-m.first.Done) / passed.Seconds()
	}
	m.now, m.seen = p, at
	return m
}

func (m meter) phase() string { return cmp.Or(string(m.now.Phase), "start") }

// figures are the bytes, rate and time left, as far as they are known.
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

// lineEvery spaces the lines about one phase of one job, to keep logs short.
const lineEvery = 5 * time.Second

// lines is the display for logs and pipes.
type lines struct {
	out      *Screen
	name     Naming
	told     map[messages.Grant]line
	finished map[int]bool
}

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
			l.out.Say("%s: done, %s", l.name(b.Bucket, b.Executor), sizeChange(b.Result.Freed()))
		default:
			l.out.Say("%s: %s", l.name(b.Bucket, b.Executor), b.State)
		}
	}
	told := make(map[messages.Grant]line, len(op.Jobs))
	for _, job := range op.Jobs {
		last, seen := l.told[job.Grant]
		p := job.Progress
		if !seen || p.Phase != last.progress.Phase || p.Waiting != last.progress.Waiting || p != last.progress && time.Since(last.at) >= lineEvery {
			l.out.Say("%s: %s", l.name(job.Bucket, job.Executor), meters[job.Grant].describe())
			last = line{progress: p, at: time.Now()}
		}
		told[job.Grant] = last
	}
	l.told, l.finished = told, finished
}

func (l *lines) close() {}
