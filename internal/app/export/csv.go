package export

import (
	"bufio"
	"encoding/csv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/pkg/messages"
)

// csvWriter writes a header and then one line for each row.
type csvWriter struct {
	to     *csv.Writer
	layout *layout
	raw    bool
	cells  []gjson.Result
	texts  []string
}

func newCSVWriter(to *bufio.Writer, l *layout, opts Options) (*csvWriter, error) {
	w := &csvWriter{to: csv.NewWriter(to), layout: l, raw: opts.Raw, cells: make([]gjson.Result, len(l.columns))}
	if opts.tabs {
		w.to.Comma = '\t'
	}
	for _, c := range l.columns {
		w.texts = append(w.texts, w.asText(c.Name))
	}
	return w, w.to.Write(w.texts)
}

func (w *csvWriter) write(r messages.Row) error {
	if err := w.layout.cellsOf(r, w.cells); err != nil {
		return err
	}
	for i, cell := range w.cells {
		switch c := w.layout.columns[i]; {
		case c.Name == schema.ValueField:
			w.texts[i] = cell.Raw
		case cell.Type == gjson.Null:
			w.texts[i] = ""
		case cell.Type == gjson.String && (c.Type != messages.JSONColumn || !c.declared):
			w.texts[i] = w.asText(cell.Str)
		default:
			w.texts[i] = cell.Raw
		}
	}
	return w.to.Write(w.texts)
}

func (w *csvWriter) finish() error {
	w.to.Flush()
	return w.to.Error()
}

// formulaStarts are the characters with which a spreadsheet starts a formula, in both their widths.
const formulaStarts = "=+-@＝＋－＠"

// asText puts an apostrophe before text that a spreadsheet would run as a formula.
func (w *csvWriter) asText(text string) string {
	first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(text, unicode.IsSpace))
	isFormula := strings.ContainsRune(formulaStarts, first) || strings.HasPrefix(text, "\t") || strings.HasPrefix(text, "\r")
	if isFormula && !w.raw {
		return "'" + text
	}
	return text
}
