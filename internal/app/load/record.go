package load

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// maxRecord is the most bytes of a record. It leaves room for spaces around the largest row.
const maxRecord = 4 << 20

// record is one line of a file, or several if a CSV cell has line breaks.
type record struct {
	line int
	text string
	// rowCount is how many rows it gives. A tombstone gives none, and a changed key two.
	rowCount int
	// err is why the record is bad. If final is set, the file cannot be read beyond it.
	err   error
	final bool
	// otherFormat is set on a file's first record if that looks like another format, and says so.
	otherFormat string
	note        string
}

// records yields a file's records with their rows. The slice of rows is reused for the next record.
type records = iter.Seq2[record, []messages.Row]

// readError returns the record at which reading a file has failed.
func readError(line int, err error) record {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = invalid("its gzip data is cut short; fetch it again: %w", err)
	}
	return record{line: line, final: true, err: store.Errorf(store.CodeOf(err), "read the file: %w", err)}
}

// settlingFlags says how to give each setting.
var settlingFlags = map[scalar.Setting]string{
	scalar.SettingDecimalMark: "--decimal point or --decimal comma",
	scalar.SettingDateOrder:   "--date-order dmy or --date-order mdy",
	scalar.SettingTimeUnit:    "--time-unit days, s, ms, us, ns, yyyymmdd or excel",
}

// reason returns why the record is bad, with the way out.
func (r record) reason() error {
	if r.otherFormat != "" {
		return invalid("%s; as it was read, %s", r.otherFormat, r.err.Error())
	}
	if ambiguous, ok := errors.AsType[*scalar.AmbiguousError](r.err); ok {
		return fmt.Errorf("%w; say which with %s", r.err, settlingFlags[ambiguous.SettledBy])
	}
	return r.err
}
