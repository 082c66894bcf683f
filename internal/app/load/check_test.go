package load

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
)

func TestDecodeChangesNoKey(t *testing.T) {
	for row, want := range map[string]string{
		`{"key":"\ud83d\ude00\ufffd"}`:                          "key 😀\ufffd",
		`{"key":"\\ud800\""}`:                                   `key \ud800"`,
		`{"value":{"key":"\ud800","key":["},"]},"key":"value"}`: "key value",
		`{"key":"a"},{"key":"b"}`:                               "key a",
		`{"key":"\ufffd\ud800"}`:                                "half a surrogate",
		`{"key":"\ud800\u0041"}`:                                "half a surrogate",
		`{"key":"\ude00\ud83d"}`:                                "half a surrogate",
		`{"key":"\ud800","value":"\ufffd"}`:                     "half a surrogate",
		`{"value":[1,{}],"partition":"\uDC00"}`:                 "half a surrogate",
		`{"key":"a","value":1,"KEY" :"b"}`:                      `"KEY" is given twice`,
		`{"key":"a","k\u0065y":"b"}`:                            `"key" is given twice`,
		"{\"key\":\"\xff\"}":                                    "not UTF-8",
	} {
		req, err := codec.DecodeExactJSON[messages.WriteRequest]([]byte(`{"rows":[` + row + `],"partition":"p"}`))
		got := fmt.Sprint(err)
		if err == nil {
			got = "key " + req.Rows[0].Key
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", row, got, want)
		}
	}
}
