package load

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/tamp/tamp/internal/cluster/schema"
	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
)

const null = "null"

// convertCell returns the JSON for a column of a CSV cell. An empty cell is null.
func (c *columns) convertCell(column messages.Column, cell string, numbers *numberReader) (converted string, err error) {
	isText := column.Type == "" || column.Type == messages.TextColumn
	if !isText {
		cell = strings.TrimSpace(cell)
	}
	switch {
	case cell == "":
		return null, nil
	case column.Type == messages.IntColumn, column.Type == messages.NumberColumn:
		converted, err = numbers.read(column.Type, cell)
	case column.Type == messages.TimestampColumn:
		converted, err = c.convertTime(cell)
	case column.Type == messages.JSONColumn && !json.Valid([]byte(cell)):
		err = errors.New("it is not JSON")
	case column.Type == messages.JSONColumn:
		return cell, nil
	default:
		return schema.Quote(cell), nil
	}
	if err != nil {
		return "", schema.BadValue(column, strconv.Quote(cell), err)
	}
	return converted, nil
}

// convertTime returns the JSON of a time, read as the load's flags say.
func (c *columns) convertTime(text string) (string, error) {
	at, err := scalar.ParseTime(text, c.opts.Time)
	return schema.QuoteTime(at), err
}

// numberReader reads the numbers of one file.
type numberReader struct {
	mark scalar.DecimalMark
	// commaLikely is set once the file shows that its decimal mark may be a comma. Until then 1.234
	// is a fraction, as it is in every file that a program has written.
	commaLikely bool
	// doubtful is the first number that was read as a fraction, though its point may separate thousands.
	doubtful string
}

var errShortened = errors.New("a spreadsheet shortens long numbers in this way, so digits may be lost; save the column as text or with all its digits")

// read returns a number as a JSON string that the table can convert to the given type.
func (n *numberReader) read(to messages.ColumnType, text string) (string, error) {
	digits := strings.TrimPrefix(text, "-")
	whole, fraction, hasPoint := strings.Cut(digits, ".")
	pointIsDecimal := n.mark == scalar.Point || n.mark == "" && !n.commaLikely && to == messages.NumberColumn
	if isDigits(whole) && (!hasPoint || pointIsDecimal && isDigits(fraction)) {
		if n.mark == "" && n.doubtful == "" && len(fraction) == 3 && len(whole) <= 3 && whole[0] != '0' {
			n.doubtful = strings.Clone(text)
		}
		return `"` + text + `"`, nil
	}
	plain, err := scalar.Ungroup(text, n.mark)
	if err != nil {
		return "", err
	}
	if to == messages.IntColumn && strings.ContainsAny(plain, "eE") {
		return "", errShortened
	}
	if _, notWithPoint := scalar.Ungroup(text, scalar.Point); notWithPoint != nil {
		n.commaLikely = true
		if n.doubtful != "" {
			reason := "it has a decimal comma, but an earlier " + n.doubtful + " was read as a fraction"
			return "", &scalar.AmbiguousError{Reason: reason, SettledBy: scalar.SettingDecimalMark}
		}
	}
	return `"` + plain + `"`, nil
}

func isDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(char rune) bool { return char < '0' || char > '9' })
}
