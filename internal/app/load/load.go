// Package load writes files into a hosted table, as people and programs save them: tamp's own
// rows, plain JSON lines, CSV and Debezium events.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// Format is the form of a file's records.
type Format string

// The formats.
const (
	Rows     Format = "rows"
	JSON     Format = "json"
	CSV      Format = "csv"
	Debezium Format = "debezium"
)

// Table is the part of a *client.Table that a load uses.
type Table interface {
	Definition() messages.Table
	Check(rows ...messages.Row) error
	Write(ctx context.Context, rows ...messages.Row) (int, error)
}

// Options say how files are read, and what becomes of their records.
type Options struct {
	// Format, if it is empty, follows from each file's name.
	Format Format
	// Key names the fields that make up a row's key. A table with columns needs none.
	Key []string
	// Partition is that of the rows that name none.
	Partition string
	// Mark and Time settle the values that could be read in two ways.
	Mark scalar.DecimalMark
	Time scalar.TimeForm
	// Latest, if set, reads the table's definition again, so that a running load finds an added column.
	Latest func() (messages.Table, error)
	// CheckOnly writes nothing.
	CheckOnly bool
	// Reject, if set, receives the bad records of each chunk, and the load goes on without them.
	Reject func([]Rejected) error
	// Note, if set, receives what the user should know about a file. Progress is called after each chunk.
	Note     func(string)
	Progress func(Progress)
}

// Result counts what a load has done.
type Result struct {
	// Rows counts the rows that were written, or that a check found good.
	Rows     int
	Rejected int
}

// Progress is how far a load is.
type Progress struct {
	Result
	File string
	// Read is the part of the file that has been read, from 0 to 1. It is negative for a pipe.
	Read float64
}

// Load writes the records of the files in order. Without Options.Reject it stops at the first bad
// record, after writing all before it. The result is valid also with an error.
func Load(ctx context.Context, table Table, files []File, opts Options) (Result, error) {
	definition, err := catalog.Define(table.Definition())
	if err != nil {
		return Result{}, err
	}
	columns, err := newColumns(definition, opts)
	if err != nil {
		return Result{}, err
	}
	l := &loader{table: table, opts: opts, columns: columns}
	for _, file := range files {
		if len(opts.Key) > 0 && definition.Schema == nil && l.formatOf(file) == Rows {
			return Result{}, invalid("--key is for the formats json, csv and debezium; give one of them with --format")
		}
	}
	for _, file := range files {
		if err := l.load(ctx, file); err != nil {
			if len(files) > 1 {
				err = fmt.Errorf("%s: %w", file.Name, err)
			}
			return l.result, err
		}
	}
	return l.result, nil
}

func invalid(format string, args ...any) error {
	return store.Errorf(store.CodeInvalid, format, args...)
}

// loader is the state of one call of Load.
type loader struct {
	table   Table
	opts    Options
	columns *columns
	result  Result
}

func (l *loader) formatOf(file File) Format { return cmp.Or(l.opts.Format, formatOfName(file.Name)) }

// load writes one file.
func (l *loader) load(ctx context.Context, file File) error {
	input, err := file.open()
	if err != nil {
		return err
	}
	defer input.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for c := range chunks(ctx, l.columns.records(input, l.formatOf(file))) {
		if err := l.take(ctx, file, c); err != nil {
			return err
		}
		if l.opts.Progress != nil {
			l.opts.Progress(Progress{Result: l.result, File: file.Name, Read: input.partRead()})
		}
	}
	return ctx.Err()
}

// take writes the good records of a chunk, and then deals with its notes and bad records.
func (l *loader) take(ctx context.Context, file File, c chunk) error {
	count, err := l.submit(ctx, c.goodRows(l.stopsAt))
	if _, refused := errors.AsType[*client.RowError](err); refused {
		c.markRefused(l.table)
		count, err = l.submit(ctx, c.goodRows(l.stopsAt))
	}
	earlier := l.result.Rows
	l.result.Rows += count
	if err != nil {
		return fmt.Errorf("%w; %s", err, describeFailedWrite(earlier, c.records[0].line))
	}
	var rejected []Rejected
	for _, r := range c.records {
		if r.note != "" && l.opts.Note != nil {
			l.opts.Note(file.Name + ": " + r.note)
		}
		if l.stopsAt(r) {
			return cmp.Or(l.reject(rejected), l.stopError(r))
		}
		if r.err != nil {
			rejected = append(rejected, rejectedOf(file, r))
		}
	}
	return l.reject(rejected)
}

// submit writes rows, or only checks them.
func (l *loader) submit(ctx context.Context, rows []messages.Row) (int, error) {
	if !l.opts.CheckOnly {
		return l.table.Write(ctx, rows...)
	}
	if err := l.table.Check(rows...); err != nil {
		return 0, err
	}
	return len(rows), nil
}

// stopsAt reports whether the load ends at a record.
func (l *loader) stopsAt(r record) bool {
	return r.err != nil && (l.opts.Reject == nil || r.final || r.otherFormat != "")
}

func (l *loader) reject(rejected []Rejected) error {
	if len(rejected) == 0 {
		return nil
	}
	l.result.Rejected += len(rejected)
	return l.opts.Reject(rejected)
}

// stopError returns the error with which the load ends at a bad record.
func (l *loader) stopError(r record) error {
	err := r.reason()
	if l.opts.CheckOnly {
		return fmt.Errorf("line %d: %w", r.line, err)
	}
	// A remedy continues the message, so the cause must then come last.
	if store.RemedyOf(err).Kind != "" {
		return fmt.Errorf("line %d (nothing from there on was written): %w", r.line, err)
	}
	return fmt.Errorf("line %d: %w (nothing from there on was written)", r.line, err)
}

// describeFailedWrite says which rows are in the table after a failure to write the chunk that
// starts at line. Earlier is the number of rows that were written before that chunk.
func describeFailedWrite(earlier, line int) string {
	if earlier == 0 {
		return "rows that were not confirmed may have been written all the same"
	}
	return fmt.Sprintf("all rows before line %d are written, and some from there on may be", line)
}
