package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
)

// screen is standard output or standard error.
type screen struct {
	file               *os.File
	terminal, coloured bool

	mu  sync.Mutex
	to  io.Writer // file, or the bars that print lines above themselves
	err error
}

func newScreen(file *os.File) *screen {
	terminal := term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &screen{file: file, to: file, terminal: terminal, coloured: terminal && os.Getenv("NO_COLOR") == ""}
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.to.Write(p)
	s.err = cmp.Or(s.err, err)
	return n, err
}

func (s *screen) divert(to io.Writer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.to = to
}

// failure is the first error of a write.
func (s *screen) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *screen) width() int {
	if width, _, err := term.GetSize(int(s.file.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

// eraseLine removes the terminal's echo of Ctrl-C, which would shift the bars.
func (s *screen) eraseLine() {
	if s.terminal {
		fmt.Fprint(s.file, "\r\x1b[K")
	}
}

// say prints one line, which may hold anybody's text.
func (s *screen) say(format string, args ...any) {
	fmt.Fprintln(s, text.Printable(fmt.Sprintf(format, args...)))
}

// style is an ANSI attribute; the zero style is plain.
type style string

const (
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

func (s *screen) paint(st style, words string) string {
	if !s.coloured || st == "" || words == "" {
		return words
	}
	return "\x1b[" + string(st) + "m" + words + "\x1b[0m"
}

func stateStyle(state messages.State) style {
	switch state {
	case messages.Succeeded:
		return green
	case messages.Failed:
		return red
	case messages.Running:
		return cyan
	default:
		return yellow
	}
}

func printJSON[T any](a *app, result T) {
	a.answered = true
	enc := json.NewEncoder(a.stdout)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(result); err != nil {
		a.stdout.mu.Lock()
		defer a.stdout.mu.Unlock()
		a.stdout.err = cmp.Or(a.stdout.err, err)
	}
}

// cell is one entry of a table.
type cell struct {
	text  string
	style style
	right bool
}

func word(s string) cell   { return cell{text: s} }
func figure(s string) cell { return cell{text: s, right: true} }

func (c cell) in(st style) cell {
	c.style = st
	return c
}

// table aligns rows under a bold first one. text/tabwriter would count colours
// as width, and wide characters as narrow.
func (s *screen) table(rows [][]cell) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i].text = text.Printable(row[i].text)
			widths[i] = max(widths[i], runewidth.StringWidth(row[i].text))
		}
	}
	for r, row := range rows {
		var line strings.Builder
		for i, c := range row {
			if r == 0 {
				c.style = bold
			}
			padding := strings.Repeat(" ", widths[i]-runewidth.StringWidth(c.text))
			if c.right {
				line.WriteString(padding + s.paint(c.style, c.text) + "  ")
			} else {
				line.WriteString(s.paint(c.style, c.text) + padding + "  ")
			}
		}
		fmt.Fprintln(s, strings.TrimRight(line.String(), " "))
	}
}

// field prints one labelled line of a description.
func (s *screen) field(label, format string, args ...any) {
	fmt.Fprintf(s, "  %s %s\n", s.paint(dim, fmt.Sprintf("%-12s", label)), text.Printable(fmt.Sprintf(format, args...)))
}

func size(bytes int64) string {
	if bytes < 0 {
		return "-" + humanize.Bytes(uint64(-bytes))
	}
	return humanize.Bytes(uint64(bytes))
}

// sizeOf gives part with its share of whole.
func sizeOf(part, whole int64) string {
	if part <= 0 || whole <= 0 {
		return size(part)
	}
	return fmt.Sprintf("%s (%d%%)", size(part), int(100*float64(part)/float64(whole)))
}

func span(d time.Duration) string {
	switch {
	case d < time.Second:
		return max(d, time.Millisecond).Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func moment(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return humanize.Comma(int64(n)) + " " + noun + "s"
}

func either(choices []string) string {
	last := len(choices) - 1
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
