package term

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
)

// figuresWidth fits "999 MB/999 MB  999 MB/s  59m59s left".
const figuresWidth = 36

// bars is the display for a terminal: a bar for each running bucket, under one
// for the whole operation.
type bars struct {
	out      *Screen
	name     Naming
	progress *mpb.Progress
	whole    *bar
	jobs     map[messages.Grant]*bar
}

// bar is one progress bar. Its labels are atomic because mpb draws from another goroutine.
type bar struct {
	*mpb.Bar
	labels atomic.Pointer[labels]
}

// labels are the texts around a bar.
type labels struct{ name, phase, figures string }

// newBars starts drawing on out. Until close, other lines are printed above the bars.
func newBars(out *Screen, name Naming) *bars {
	b := &bars{out: out, name: name, progress: mpb.New(mpb.WithOutput(out.file)), jobs: map[messages.Grant]*bar{}}
	out.divert(b.progress)
	return b
}

func (b *bars) update(op messages.Operation, meters map[messages.Grant]meter) {
	if n := op.Buckets; n.Total > 1 {
		done := n.Total - n.Pending - n.Running
		figures := fmt.Sprintf("%d/%d  %s", done, n.Total, sizeChange(op.Bytes.Before-op.Bytes.After))
		if left := time.Until(op.ExpectedEnd); left > time.Second {
			figures += fmt.Sprintf("  %s left", left.Round(time.Second))
		}
		b.whole = b.set(b.whole, labels{"all stores", string(op.State), figures}, int64(done), int64(n.Total))
	}
	for grant, old := range b.jobs {
		if _, running := meters[grant]; !running {
			old.remove()
			delete(b.jobs, grant)
		}
	}
	for _, job := range op.Jobs {
		m := meters[job.Grant]
		b.jobs[job.Grant] = b.set(b.jobs[job.Grant], labels{b.name(job.Bucket, job.Executor), m.phase(), m.figures()}, m.now.Done, m.now.Total)
	}
}

// set updates a bar and returns it. If it is nil, set makes a new one.
func (b *bars) set(it *bar, l labels, done, total int64) *bar {
	if it == nil {
		it = &bar{}
	}
	it.labels.Store(&labels{text.Printable(l.name), text.Printable(l.phase), text.Printable(l.figures)})
	if it.Bar == nil {
		filled := func(s string) string { return b.out.Paint(cyan, s) }
		style := mpb.BarStyle().Lbound("").Rbound("").Filler("█").FillerMeta(filled).Tip("█").TipMeta(filled).Padding("░")
		// With no total at first, a bar does not end when one phase is complete.
		// Add fails only after a write to the terminal has failed, which must not stop the job.
		it.Bar, _ = b.progress.Add(0, style.Build(),
			mpb.PrependDecorators(decor.Any(func(decor.Statistics) string {
				l := it.labels.Load()
				return fmt.Sprintf("%s %-8s", fit(l.name, min(max(b.out.width()-60, 12), 48)), l.phase)
			})),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string {
				return runewidth.FillRight(it.labels.Load().figures, figuresWidth)
			})),
		)
	}
	if it.Bar != nil {
		it.SetTotal(max(total, done+1), false)
		it.SetCurrent(done * min(total, 1))
	}
	return it
}

// remove takes the bar off the screen, if it was ever drawn.
func (it *bar) remove() {
	if it != nil && it.Bar != nil {
		it.Abort(true)
	}
}

// fit makes name exactly width columns wide. It keeps the end, where paths differ.
func fit(name string, width int) string {
	if over := runewidth.StringWidth(name) - width; over > 0 {
		name = runewidth.TruncateLeft(name, over+1, "…")
	}
	return runewidth.FillRight(name, width)
}

func (b *bars) close() {
	b.whole.remove()
	for _, job := range b.jobs {
		job.remove()
	}
	b.out.divert(b.out.file)
	b.progress.Wait()
}
