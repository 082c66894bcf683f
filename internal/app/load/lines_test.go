package load

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
)

func readAll(t *testing.T, input io.Reader) string {
	var all []string
	for chunk := range Chunks(t.Context(), input) {
		for i, r := range chunk.Rows {
			all = append(all, fmt.Sprintf("%d:%s%s=%s", chunk.Lines[i], r.Kind, r.Key, r.Value))
		}
		if chunk.Err != nil {
			all = append(all, chunk.Err.Error())
		}
	}
	return strings.Join(all, " ")
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	const a, b = `{"key":"a","value":1}`, `{"KIND":"-d","Key":"b"}`
	for input, want := range map[string]string{
		"":                                    "",
		"\ufeff" + a + "\r\n \r\n" + b:        "1:+Ia=1 3:-Db=",
		a + "\r" + b + "\r":                   "1:+Ia=1 2:-Db=",
		"\xff\xfe{\x00}\x00\r\x00\n\x00":      "1:+I=",
		a + "\n{\n" + b:                       "1:+Ia=1 line 2: unexpected EOF; each line",
		"[" + a + "]":                         "line 1: it starts an array",
		`{"key":1}`:                           `line 1: field "key" cannot take this number`,
		`{"id":"a"}`:                          `line 1: unknown field "id"`,
		`{"kind":"put"}`:                      `line 1: unknown kind "put"`,
		"{\"key\":\"caf\xe9\"}":               "line 1: it is not UTF-8",
		`{"key":"\ud800"}`:                    `line 1: "\ud800" has half a surrogate pair`,
		a + "\n" + strings.Repeat("x", 5<<20): "1:+Ia=1 line 2 has over",
	} {
		var reader io.Reader = strings.NewReader(input)
		if len(input) < 100 {
			reader = iotest.OneByteReader(reader)
		}
		if got := readAll(t, reader); !strings.HasPrefix(got, want) || !strings.Contains(want, "line") && got != want {
			t.Errorf("%.60q gives %q, want %q", input, got, want)
		}
	}
}

func TestRowsKeepTheirOrderAcrossChunks(t *testing.T) {
	const rows = 3 * chunkRows
	next := 1
	for chunk := range Chunks(t.Context(), strings.NewReader(strings.Repeat("{}\n", rows))) {
		for _, line := range chunk.Lines {
			if line != next || len(chunk.Rows) > chunkRows {
				t.Fatalf("line %d in a chunk of %d, want line %d", line, len(chunk.Rows), next)
			}
			next++
		}
	}
	if next != rows+1 {
		t.Errorf("it ended before line %d, want %d lines", next, rows)
	}
}

func TestTheLongestLine(t *testing.T) {
	const row = `{"key":"a","value":1}`
	longest := row + strings.Repeat(" ", maxLine-len(row))
	if got := readAll(t, strings.NewReader(longest+"\r\n"+longest+" \n")); !strings.HasPrefix(got, "1:+Ia=1 line 2 has over") {
		t.Errorf("got %q, want the first line read and the second refused as too long", got)
	}
}

func TestUTF16IsConvertedOrRefused(t *testing.T) {
	key := strings.Repeat("€😀", 2000)
	input := []byte("\xfe\xff")
	for _, unit := range slices.Concat(utf16.Encode([]rune(`{"key":"`+key+"\"}\n{\"key\":\"")), []uint16{0xd800, '"', '}'}) {
		input = binary.BigEndian.AppendUint16(input, unit)
	}
	for _, reader := range []io.Reader{bytes.NewReader(input), iotest.OneByteReader(bytes.NewReader(input))} {
		if got := strings.Replace(readAll(t, reader), key, "KEY", 1); !strings.HasPrefix(got, "1:+IKEY= line 2: it is not UTF-8") {
			t.Errorf("got %.80q, want the first line read and the second refused as not UTF-8", got)
		}
	}
}
