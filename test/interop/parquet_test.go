package interop

import (
	"bytes"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"

	"github.com/tamp/tamp/internal/app/export"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
)

// parquetColumns exports values, and describes each column as Apache Arrow reads it.
func parquetColumns(t *testing.T, table messages.Table, values ...string) (columns, notes []string) {
	t.Helper()
	rows := func(yield func(messages.Row, error) bool) {
		for i, value := range values {
			if !yield(messages.Row{Key: fmt.Sprint("k", i), Value: []byte(value)}, nil) {
				return
			}
		}
	}
	var out bytes.Buffer
	result := testutil.Value(export.Write(&out, table, rows, export.Options{Format: export.Parquet}))(t)
	reader := testutil.Value(file.NewParquetReader(bytes.NewReader(out.Bytes())))(t)
	defer reader.Close() //nolint:errcheck // it reads memory
	for i := range reader.MetaData().Schema.NumColumns() {
		column := reader.MetaData().Schema.Column(i)
		logical, _, _ := strings.Cut(column.LogicalType().String(), ", is_from")
		description := column.Name() + " " + logical + ":"
		for group := range reader.NumRowGroups() {
			description += cellsOf(t, testutil.Value(reader.RowGroup(group).Column(i))(t))
		}
		columns = append(columns, description)
	}
	return columns, result.Notes
}

// cellsOf returns a column's values, each after a space.
func cellsOf(t *testing.T, column file.ColumnChunkReader) string {
	switch typed := column.(type) {
	case *file.Int64ColumnChunkReader:
		return readCells(t, column, typed.ReadBatch, func(v int64) string { return fmt.Sprint(v) })
	case *file.BooleanColumnChunkReader:
		return readCells(t, column, typed.ReadBatch, func(v bool) string { return fmt.Sprint(v) })
	case *file.ByteArrayColumnChunkReader:
		return readCells(t, column, typed.ReadBatch, parquet.ByteArray.String)
	case *file.FixedLenByteArrayColumnChunkReader:
		return readCells(t, column, typed.ReadBatch, func(v parquet.FixedLenByteArray) string {
			signBit := new(big.Int).Lsh(big.NewInt(int64(v[0]>>7)), uint(8*len(v)))
			return new(big.Int).Sub(new(big.Int).SetBytes(v), signBit).String()
		})
	}
	t.Fatalf("got a column of the type %v, which no export has", column.Type())
	return ""
}

func readCells[T any](t *testing.T, column file.ColumnChunkReader, read func(int64, []T, []int16, []int16) (int64, int, error), show func(T) string) string {
	var cells strings.Builder
	for column.HasNext() {
		value := make([]T, 1)
		_, present, err := read(1, value, make([]int16, 1), nil)
		testutil.Must(t, err)
		if present == 0 {
			cells.WriteString(" null")
		} else {
			cells.WriteString(" " + show(value[0]))
		}
	}
	testutil.Must(t, column.Err())
	return cells.String()
}

func TestArrowReadsTheDeclaredTypes(t *testing.T) {
	table := messages.Table{CreateTableRequest: messages.CreateTableRequest{Key: []string{"id"}}}
	for _, column := range strings.Fields("id:int code:text amount:number huge:number paid:bool at:timestamp fine:timestamp both:timestamp doc:json") {
		name, typeName, _ := strings.Cut(column, ":")
		table.Columns = append(table.Columns, messages.Column{Name: name, Type: messages.ColumnType(typeName)})
	}
	got, notes := parquetColumns(t, table,
		`{"id":9007199254740993,"code":"007","amount":123456789012345678901.234,"huge":1e40,"paid":true,"at":"0001-01-01T00:00:00Z",`+
			`"fine":"1970-01-01T00:00:00.000000001Z","both":"9999-01-01T00:00:00.000000001Z","doc":{"a":1.0}}`,
		`{"id":-1,"code":"","amount":-1e1,"paid":false,"at":"2026-12-25T00:00:00.5Z","doc":"x"}`,
		`{"id":0,"code":null,"amount":-0.0}`)
	want := []string{
		"id Int(bitWidth=64, isSigned=true): 9007199254740993 -1 0",
		"code String: 007  null",
		"amount Decimal(precision=38, scale=3): 123456789012345678901234 -10000 0",
		"huge String: 1e40 null null",
		"paid None: true false null",
		"at Timestamp(isAdjustedToUTC=true, timeUnit=microseconds: -62135596800000000 1798156800500000 null",
		"fine Timestamp(isAdjustedToUTC=true, timeUnit=nanoseconds: 1 null null",
		"both String: 9999-01-01T00:00:00.000000001Z null null",
		`doc JSON: {"a":1.0} "x" null`,
	}
	if !slices.Equal(got, want) || len(notes) != 2 {
		t.Errorf("got\n%s\nand the notes %q, want\n%s\nand two notes", strings.Join(got, "\n"), notes, strings.Join(want, "\n"))
	}
	if empty, _ := parquetColumns(t, table); len(empty) != len(want) {
		t.Errorf("an empty table has the columns %q, want all that are declared", empty)
	}
}

func TestArrowReadsATableWithoutColumns(t *testing.T) {
	got, _ := parquetColumns(t, messages.Table{}, `{"z":100,"n":100,"mixed":1,"none":null}`, `{"z":2,"n":0.5,"mixed":"a"}`, "7")
	want := []string{
		"_key String: k0 k1 k2",
		"z Int(bitWidth=64, isSigned=true): 100 2 null",
		"n Decimal(precision=38, scale=1): 1000 5 null",
		`mixed JSON: 1 "a" null`,
		"none String: null null null",
		"_value JSON: null null 7",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestArrowReadsSeveralRowGroups(t *testing.T) {
	var values, texts []string
	for i := range 70 {
		texts = append(texts, strings.Repeat(string(rune('a'+i%26)), 1<<20))
		values = append(values, `{"text":"`+texts[i]+`"}`)
	}
	want := "text String: " + strings.Join(texts, " ")
	if got, _ := parquetColumns(t, messages.Table{}, values...); got[1] != want {
		t.Errorf("got %d bytes of text that differ from the %d exported", len(got[1]), len(want))
	}
}
