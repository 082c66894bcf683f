// Package export writes the rows and the changes of a hosted table in the formats of other tools.
package export

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"io"
	"iter"
	"path/filepath"
	"strings"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Format is the form in which rows are written.
type Format string

// The formats. Debezium is only for changes, and Rows for both.
const (
	Rows     Format = "rows"
	JSON     Format = "json"
	CSV      Format = "csv"
	Parquet  Format = "parquet"
	Debezium Format = "debezium"
)

// ForName returns the options for a file of this name. Its ending gives the format, if none is set,
// the separator of CSV, and the compression.
func (o Options) ForName(name string) Options {
	name, o.gzip = strings.CutSuffix(strings.ToLower(name), ".gz")
	extension := filepath.Ext(name)
	o.tabs = extension == ".tsv"
	o.Format = cmp.Or(o.Format, map[string]Format{".csv": CSV, ".tsv": CSV, ".parquet": Parquet}[extension], Rows)
	return o
}

// Options say how a scan is exported.
type Options struct {
	Format Format
	// Raw leaves the CSV cells that a spreadsheet would run as they are.
	Raw bool
	// Partitioned gives each row of a plain format a field with its partition.
	Partitioned bool

	tabs, gzip bool
}

// Result is what an export has written.
type Result struct {
	Rows int
	// Notes tell of columns that could not keep their type.
	Notes []string
}

// scan is a table's rows. An error ends it.
type scan = iter.Seq2[messages.Row, error]

func invalid(format string, args ...any) error {
	return store.Errorf(store.CodeInvalid, format, args...)
}

// Write exports the rows of a table. It keeps them in a temporary file first if the format depends
// on all of them, as Parquet's types and the columns of a table that declares none do.
func Write(to io.Writer, table messages.Table, rows iter.Seq2[messages.Row, error], opts Options) (result Result, err error) {
	if opts.gzip {
		opts.gzip = false
		packed := gzip.NewWriter(to)
		if result, err = Write(packed, table, rows, opts); err != nil {
			return result, err
		}
		return result, packed.Close()
	}
	l := declaredLayout(table, opts.Partitioned)
	if opts.Format == Parquet || opts.Format != Rows && !l.declared {
		kept, err := newSpool()
		if err != nil {
			return result, err
		}
		defer kept.close()
		if err := l.survey(rows, kept, opts.Format != JSON); err != nil {
			return result, err
		}
		rows = kept.rows
	}
	buffered := bufio.NewWriterSize(to, 64<<10)
	var out rowWriter
	switch opts.Format {
	case JSON:
		out = lineWriter{buffered, l.plainObject}
	case CSV:
		out, err = newCSVWriter(buffered, l, opts)
	case Parquet:
		out, result.Notes = newParquetWriter(buffered, l)
	default:
		out = lineWriter{buffered, codec.JSON[messages.Row]}
	}
	if err != nil {
		return result, err
	}
	for r, err := range rows {
		if err == nil {
			err = out.write(r)
		}
		if err != nil {
			// The rows of a stream that came before an error are still of use.
			if result.Rows > 0 {
				_ = buffered.Flush()
			}
			return result, err
		}
		result.Rows++
	}
	if err := out.finish(); err != nil {
		return result, err
	}
	return result, buffered.Flush()
}

// rowWriter writes rows in one format.
type rowWriter interface {
	write(messages.Row) error
	finish() error
}

// lineWriter writes each row as one line.
type lineWriter struct {
	to     io.Writer
	encode func(messages.Row) ([]byte, error)
}

func (w lineWriter) write(r messages.Row) error {
	line, err := w.encode(r)
	if err == nil {
		_, err = w.to.Write(append(line, '\n'))
	}
	return err
}

func (lineWriter) finish() error { return nil }
