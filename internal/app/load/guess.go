package load

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// binaryFormats describes the files that no format reads, by their first bytes.
var binaryFormats = map[string]string{
	"PAR1":             "the file seems to be Parquet, which tamp only exports; convert it to CSV",
	"PK\x03\x04":       "the file seems to be a workbook or a zip archive; save the sheet as CSV, or unpack it",
	"\xd0\xcf\x11\xe0": "the file seems to be a workbook; save the sheet as CSV",
	"\x28\xb5\x2f\xfd": "the file seems to be compressed with zstd; unpack it, or use gzip",
}

var formatNames = map[Format]string{Rows: "tamp's own rows", JSON: "plain JSON objects", CSV: "CSV", Debezium: "Debezium events"}

// otherFormat says which format a file's first line seems to be in. It is empty if that is the
// given format, or unknown.
func otherFormat(line string, given Format) string {
	for magic, description := range binaryFormats {
		if strings.HasPrefix(line, magic) {
			return description
		}
	}
	if given == CSV && strings.HasPrefix(line, "[{") {
		return "the file seems to be a JSON array; give --format json, and one object on each line, as `jq -c '.[]'` does"
	}
	likely := formatOfLine(line)
	if likely == "" || likely == given {
		return ""
	}
	return "the file seems to be " + formatNames[likely] + ", so give --format " + string(likely)
}

// formatOfLine returns the format that a line looks like, if any.
func formatOfLine(line string) Format {
	if !strings.HasPrefix(line, "{") {
		if !strings.HasPrefix(line, "[") && strings.ContainsAny(line, string(separators)) {
			return CSV
		}
		return ""
	}
	if !json.Valid([]byte(line)) {
		return ""
	}
	object := gjson.Parse(line)
	for _, event := range []gjson.Result{object, object.Get("payload")} {
		if event.Get("op").Exists() && (event.Get("before").Exists() || event.Get("after").Exists() || event.Get("source").IsObject()) {
			return Debezium
		}
	}
	if object.Get("payload").Exists() && object.Get("schema").Exists() {
		return Debezium
	}
	if hasField(object, isForeignToRows) {
		return JSON
	}
	return Rows
}

func isForeignToRows(name string) bool {
	return !slices.Contains([]string{"kind", "key", "value", "partition", "position"}, strings.ToLower(name))
}
