package export

import (
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/tidwall/gjson"

	"github.com/tamp/tamp/internal/format/scalar"
	"github.com/tamp/tamp/pkg/messages"
)

const (
	// rowGroupBytes bounds the rows that the writer holds in memory.
	rowGroupBytes = 64 << 20
	// decimalDigits is the most digits of a decimal that the common readers take. They fit in decimalBytes.
	decimalDigits, decimalBytes = 38, 16
)

// parquetWriter writes one Parquet file.
type parquetWriter struct {
	to       *parquet.GenericWriter[any]
	layout   *layout
	encoders []encoder
	cells    []gjson.Result
	row      parquet.Row
	// held is about the size of the rows in the current row group.
	held int
}

// encoder returns the Parquet value of a cell that is not null.
type encoder func(gjson.Result) (parquet.Value, error)

// newParquetWriter returns a writer for the surveyed layout, and a note for each column that has to be text.
func newParquetWriter(to io.Writer, l *layout) (w *parquetWriter, notes []string) {
	w = &parquetWriter{layout: l, cells: make([]gjson.Result, len(l.columns)), row: make(parquet.Row, len(l.columns))}
	root := orderedGroup{Group: parquet.Group{}, indexes: l.indexes}
	for _, c := range l.columns {
		node, encode, why := parquetType(c)
		if why != "" {
			notes = append(notes, fmt.Sprintf("column %q is exported as text, because %s", c.Name, why))
		}
		if !c.required {
			node = parquet.Optional(node)
		}
		root.Group[c.Name] = node
		w.encoders = append(w.encoders, encode)
	}
	// The pages of all columns are filled side by side, so they are small in a wide table.
	pageSize := min(parquet.DefaultPageBufferSize, rowGroupBytes/4/len(l.columns))
	w.to = parquet.NewGenericWriter[any](to, parquet.NewSchema("row", root), parquet.Compression(&parquet.Snappy), parquet.PageBufferSize(pageSize),
		// Every reader takes these two, which are not the library's defaults.
		parquet.DataPageVersion(1), parquet.DefaultEncoding(&parquet.Plain),
		// A page's header would hold its least and greatest value in full, and Arrow refuses a large header.
		parquet.DataPageStatistics(false))
	return w, notes
}

// orderedGroup is a parquet.Group that keeps the order of its columns, which the library sorts by name.
type orderedGroup struct {
	parquet.Group
	indexes map[string]int
}

// Fields implements parquet.Node.
func (g orderedGroup) Fields() []parquet.Field {
	fields := g.Group.Fields()
	slices.SortFunc(fields, func(a, b parquet.Field) int { return g.indexes[a.Name()] - g.indexes[b.Name()] })
	return fields
}

// parquetType returns the type that holds all of a column's values exactly. If that has to be text,
// it also says why.
func parquetType(c *column) (node parquet.Node, encode encoder, why string) {
	switch c.Type {
	case messages.IntColumn:
		return parquet.Int(64), encodeInt, ""
	case messages.BoolColumn:
		return parquet.Leaf(parquet.BooleanType), encodeBool, ""
	case messages.JSONColumn:
		return parquet.JSON(), encodeRaw, ""
	case messages.NumberColumn:
		if c.whole+c.fraction > decimalDigits {
			return parquet.String(), encodeRaw, fmt.Sprintf("its numbers need more than the %d digits of a decimal", decimalDigits)
		}
		return parquet.Decimal(c.fraction, decimalDigits, parquet.FixedLenByteArrayType(decimalBytes)), decimalEncoder(c.fraction), ""
	case messages.TimestampColumn:
		if !c.nanoseconds {
			return parquet.Timestamp(parquet.Microsecond), timeEncoder(time.Time.UnixMicro), ""
		}
		if c.outsideNanoseconds {
			return parquet.String(), encodeText, "it has both nanoseconds and times outside the years 1678 to 2261"
		}
		return parquet.Timestamp(parquet.Nanosecond), timeEncoder(time.Time.UnixNano), ""
	default:
		return parquet.String(), encodeText, ""
	}
}

var errWrongType = errors.New("it is not of the column's type")

func encodeInt(cell gjson.Result) (parquet.Value, error) {
	whole, err := strconv.ParseInt(cell.Raw, 10, 64)
	return parquet.Int64Value(whole), err
}

func encodeBool(cell gjson.Result) (parquet.Value, error) {
	if !cell.IsBool() {
		return parquet.Value{}, errWrongType
	}
	return parquet.BooleanValue(cell.Type == gjson.True), nil
}

func encodeRaw(cell gjson.Result) (parquet.Value, error) {
	return parquet.ByteArrayValue([]byte(cell.Raw)), nil
}

func encodeText(cell gjson.Result) (parquet.Value, error) {
	if cell.Type != gjson.String {
		return parquet.Value{}, errWrongType
	}
	return parquet.ByteArrayValue([]byte(cell.Str)), nil
}

func timeEncoder(count func(time.Time) int64) encoder {
	return func(cell gjson.Result) (parquet.Value, error) {
		at, err := time.Parse(time.RFC3339, cell.Str)
		return parquet.Int64Value(count(at)), err
	}
}

// decimalEncoder encodes a number as a signed big-endian count of the unit of its last digit.
func decimalEncoder(scale int) encoder {
	modulus := new(big.Int).Lsh(big.NewInt(1), 8*decimalBytes)
	return func(cell gjson.Result) (parquet.Value, error) {
		number, err := scalar.ParseNumber(cell.Raw)
		if err != nil {
			return parquet.Value{}, err
		}
		// The survey has shown that the shift is not negative, and that the result fits.
		count := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)+int64(number.Exponent)), nil)
		count.Mul(count, number.Coeff.MathBigInt())
		if number.Negative && count.Sign() != 0 {
			count.Sub(modulus, count)
		}
		return parquet.FixedLenByteArrayValue(count.FillBytes(make([]byte, decimalBytes))), nil
	}
}

func (w *parquetWriter) write(r messages.Row) error {
	if err := w.layout.cellsOf(r, w.cells); err != nil {
		return err
	}
	for i, cell := range w.cells {
		c := w.layout.columns[i]
		if cell.Type == gjson.Null && !c.required {
			w.row[i] = parquet.NullValue().Level(0, 0, i)
			continue
		}
		value, err := w.encoders[i](cell)
		if err != nil {
			return invalid("the row with the key %.80q has %.60s in column %q: %s", r.Key, cell.Raw, c.Name, err.Error())
		}
		definitionLevel := 1
		if c.required {
			definitionLevel = 0
		}
		w.row[i] = value.Level(0, definitionLevel, i)
	}
	if _, err := w.to.WriteRows([]parquet.Row{w.row}); err != nil {
		return err
	}
	w.held += len(r.Key) + len(r.Value) + len(w.row)
	if w.held < rowGroupBytes {
		return nil
	}
	w.held = 0
	return w.to.Flush()
}

func (w *parquetWriter) finish() error { return w.to.Close() }
