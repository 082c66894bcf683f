package term

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"github.com/tamp/tamp/internal/app/load"
)

// Records returns standard output for lines of users' data, which are then the command's whole
// result. A terminal gets their control characters escaped.
func (p *Printer) Records() io.Writer { return &recordWriter{printer: p} }

// IsTerminal reports whether a person is reading the screen.
func (s *Screen) IsTerminal() bool { return s.terminal }

// recordWriter is the writer that Records returns.
type recordWriter struct {
	printer *Printer
	// partial is the start of a line for a terminal, which may end inside a character.
	partial []byte
}

// Write implements io.Writer.
func (w *recordWriter) Write(p []byte) (int, error) {
	w.printer.answered = true
	out := w.printer.Stdout
	if !out.terminal {
		return out.Write(p)
	}
	w.partial = append(w.partial, p...)
	for {
		line, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if !whole {
			return len(p), out.Err()
		}
		out.Say("%s", line)
		w.partial = rest
	}
}

// LoadProgress returns a function that prints how far a long load is, once in each loadInterval.
func (p *Printer) LoadProgress() func(load.Progress) {
	printed := time.Now()
	return func(progress load.Progress) {
		if time.Since(printed) < loadInterval {
			return
		}
		printed = time.Now()
		state := Count(progress.Rows, "row")
		if progress.Rejected > 0 {
			state += fmt.Sprintf(", %d rejected", progress.Rejected)
		}
		if progress.Read >= 0 {
			state += fmt.Sprintf(", %d%% of the file read", int(100*progress.Read))
		}
		p.Stderr.Say("%s: %s", progress.File, state)
	}
}

const loadInterval = 2 * time.Second
