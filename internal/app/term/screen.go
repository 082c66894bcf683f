package term

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
)

// Screen is standard output or standard error. It is safe for concurrent use, and keeps the
// first error of a write.
type Screen struct {
	file               *os.File
	terminal, coloured bool

	mu  sync.Mutex
	to  io.Writer // file, or the bars that print lines above themselves
	err error
}

// newScreen returns a screen that uses colours and bars only if to is a terminal.
func newScreen(to io.Writer) *Screen {
	file, isFile := to.(*os.File)
	if !isFile {
		return &Screen{to: to}
	}
	terminal := term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &Screen{file: file, to: file, terminal: terminal, coloured: terminal && os.Getenv("NO_COLOR") == ""}
}

// Write implements io.Writer.
func (s *Screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.to.Write(p)
	s.err = cmp.Or(s.err, err)
	return n, err
}

// divert sends all later writes to another writer.
func (s *Screen) divert(to io.Writer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.to = to
}

// Err returns the first error of a write.
func (s *Screen) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// width returns the terminal's number of columns, or 80 if that is unknown.
func (s *Screen) width() int {
	if width, _, err := term.GetSize(int(s.file.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

// EraseLine removes the terminal's echo of Ctrl-C, which would shift the bars.
func (s *Screen) EraseLine() {
	if s.terminal {
		fmt.Fprint(s.file, "\r\x1b[K")
	}
}

// Say prints one line. It escapes control characters, so the line may hold any user's text.
func (s *Screen) Say(format string, args ...any) {
	fmt.Fprintln(s, text.Printable(fmt.Sprintf(format, args...)))
}

// Style is an ANSI attribute; the zero style is plain.
type Style string

// The styles. Other packages need only Red, for errors.
const (
	bold   Style = "1"
	dim    Style = "2"
	Red    Style = "31"
	green  Style = "32"
	yellow Style = "33"
	cyan   Style = "36"
)

// Paint returns words in the given style, if the screen has colours.
func (s *Screen) Paint(st Style, words string) string {
	if !s.coloured || st == "" || words == "" {
		return words
	}
	return "\x1b[" + string(st) + "m" + words + "\x1b[0m"
}

// stateStyle returns the colour in which a state is shown.
func stateStyle(state messages.State) Style {
	switch state {
	case messages.Succeeded:
		return green
	case messages.Failed:
		return Red
	case messages.Running:
		return cyan
	default:
		return yellow
	}
}

// Cell is one entry of a table.
type Cell struct {
	text  string
	style Style
	right bool
}

// Left returns a cell that is aligned to the left, as text is.
func Left(s string) Cell { return Cell{text: s} }

// Right returns a cell that is aligned to the right, as numbers are.
func Right(s string) Cell { return Cell{text: s, right: true} }

// in returns the cell in the given style.
func (c Cell) in(st Style) Cell {
	c.style = st
	return c
}

// Table prints rows in aligned columns, with the first row in bold. It does not use
// text/tabwriter, which counts colour codes as width and wide characters as narrow.
func (s *Screen) Table(rows [][]Cell) {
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
				line.WriteString(padding + s.Paint(c.style, c.text) + "  ")
			} else {
				line.WriteString(s.Paint(c.style, c.text) + padding + "  ")
			}
		}
		fmt.Fprintln(s, strings.TrimRight(line.String(), " "))
	}
}

// field prints one labelled line of a description.
func (s *Screen) field(label, format string, args ...any) {
	fmt.Fprintf(s, "  %s %s\n", s.Paint(dim, fmt.Sprintf("%-12s", label)), text.Printable(fmt.Sprintf(format, args...)))
}
