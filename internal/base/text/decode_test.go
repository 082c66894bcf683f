package text

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/testutil"
)

func TestUTF16IsDecodedExactlyOrStaysInvalid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]uint16{'a', '€', 0xfffd, 0xfdff, 0xfeff, 0xd83d, 0xde00})
		units := rapid.SliceOfN(unit, 0, 6).Draw(t, "units")
		order := rapid.SampledFrom([]binary.AppendByteOrder{binary.BigEndian, binary.LittleEndian}).Draw(t, "order")
		input := order.AppendUint16(nil, 0xfeff)
		for _, unit := range units {
			input = order.AppendUint16(input, unit)
		}
		want := utf16.Decode(units)
		wellFormed := slices.Equal(utf16.Encode(want), units)
		if rapid.Bool().Draw(t, "odd length") {
			input = append(input, 0xfd)
			wellFormed = false
		}
		for _, reader := range []io.Reader{bytes.NewReader(input), iotest.OneByteReader(bytes.NewReader(input))} {
			got := testutil.Value(io.ReadAll(NewReader(reader)))(t)
			if wellFormed && string(got) != string(want) {
				t.Fatalf("%x gives %q, want %q", input, got, string(want))
			}
			if !wellFormed && utf8.Valid(got) {
				t.Fatalf("%x gives %q, want invalid UTF-8", input, got)
			}
		}
	})
}

func TestOtherTextLosesOnlyItsByteOrderMark(t *testing.T) {
	for input, want := range map[string]string{
		"":              "",
		"a":             "a",
		"caf\xe9\ufffd": "caf\xe9\ufffd",
		"\ufeffcaf\xe9": "caf\xe9",
	} {
		got := testutil.Value(io.ReadAll(NewReader(bytes.NewBufferString(input))))(t)
		if string(got) != want {
			t.Errorf("%q gives %q, want %q", input, got, want)
		}
	}
}
