package codec

import (
	"strings"
	"testing"
)

func TestMsgpackBecomesTheSameJSONOrIsRefused(t *testing.T) {
	for packed, want := range map[string]string{
		"\x82\xa1b\x92\xc3\xc0\xa1a\xa4<\ufffd": "{\"b\":[true,null],\"a\":\"<\ufffd\"}",
		"\x82\xa1a\x80\xa1a\xff":                `{"a":{},"a":-1}`,
		"\xcf" + strings.Repeat("\xff", 8):      "18446744073709551615",
		strings.Repeat("\x91", 516) + "\x01":    strings.Repeat("[", 516) + "1" + strings.Repeat("]", 516),
	} {
		if got, err := MsgpackToJSON([]byte(packed)); err != nil || string(got) != want {
			t.Errorf("%.20x gives %.60s, %v; want %.60s", packed, got, err, want)
		}
	}
	for packed, want := range map[string]string{
		"\x91\xa4caf\xe9":          `"caf\xe9" is not UTF-8`,
		"\x81\xa1\xff\x01":         "not UTF-8",
		"\xc4\x03tea":              "msgpack bin",
		"\x81\x01\x01":             "not a msgpack str",
		"\xca\x7f\xc0\x00\x00":     "JSON cannot hold",
		"\xd6\xff\x00\x00\x00\x00": "msgpack ext",
		"\xd4\x07\x00":             "JSON cannot hold",
		strings.Repeat("\x91", maxRequestDepth+1) + "\x01": "nested deeper",
	} {
		if _, err := MsgpackToJSON([]byte(packed)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20x gives %v, want %q", packed, err, want)
		}
	}
}

func TestTheLargestIntegerIsNotRounded(t *testing.T) {
	if got, err := JSONToMsgpack([]byte("18446744073709551615")); err != nil || string(got) != "\xcf"+strings.Repeat("\xff", 8) {
		t.Errorf("got %x, %v; want the largest uint64", got, err)
	}
}

func TestExactJSONReplacesNothing(t *testing.T) {
	for text, valid := range map[string]bool{"caf\xe9": false, "\\\xff": false, "\ufffd": true, `\ufffd`: true} {
		if _, err := ExactJSON(text); (err == nil) != valid {
			t.Errorf("%q gives %v, want success to be %t", text, err, valid)
		}
	}
}
