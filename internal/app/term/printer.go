// Package term prints what tamp's commands show: tables, progress, JSON, and errors with
// their remedies. A Printer knows tamp's results, and a Screen is one output stream.
package term

import (
	"cmp"
	"encoding/json"
	"io"

	"github.com/tamp/tamp/internal/app/advice"
)

// Printer prints the results of one command, as text or as JSON.
type Printer struct {
	// Stdout takes results. Stderr takes progress, warnings and logs.
	Stdout, Stderr *Screen
	// JSON is set if the result is to be one JSON document.
	JSON bool
	advice.Adviser

	// answered is set once standard output has its JSON.
	answered bool
}

// NewPrinter returns a printer of text. serverArgument gives the flags that take a
// suggested command to the same cluster.
func NewPrinter(stdout, stderr io.Writer, serverArgument func() string) *Printer {
	return &Printer{Stdout: newScreen(stdout), Stderr: newScreen(stderr), Adviser: advice.Adviser{ServerArgument: serverArgument}}
}

// Answered reports whether standard output already has its JSON, so that an error
// must not add a second document.
func (p *Printer) Answered() bool { return p.answered }

// PrintJSON prints result on standard output. Stdout.Err reports a failure.
func PrintJSON[T any](p *Printer, result T) {
	p.answered = true
	enc := json.NewEncoder(p.Stdout)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(result); err != nil {
		p.Stdout.mu.Lock()
		defer p.Stdout.mu.Unlock()
		p.Stdout.err = cmp.Or(p.Stdout.err, err)
	}
}
