package load

import (
	"os"
	"slices"
	"unicode/utf8"

	"github.com/tamp/tamp/internal/format/codec"
)

// Rejected is a record that was not written.
type Rejected struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
	// Text is the record as the file has it. If that is not UTF-8, Bytes has it exactly.
	Text  string `json:"text"`
	Bytes []byte `json:"base64,omitempty"`
}

func rejectedOf(file File, r record) Rejected {
	rejected := Rejected{File: file.Name, Line: r.line, Reason: r.reason().Error(), Text: r.text}
	if !utf8.ValidString(r.text) {
		rejected.Bytes = []byte(r.text)
	}
	return rejected
}

// RejectsFile keeps rejected records, one JSON object to a line.
type RejectsFile struct{ file *os.File }

// CreateRejects creates or empties the file at path, unless that is one of the inputs.
func CreateRejects(path string, inputs []File) (*RejectsFile, error) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		if slices.ContainsFunc(inputs, func(input File) bool { return os.SameFile(info, input.info) }) {
			return nil, invalid("%s is being loaded, and --rejects would empty it; choose another name", path)
		}
	}
	file, err := os.Create(path)
	return &RejectsFile{file}, err
}

// Add appends records to the file.
func (f *RejectsFile) Add(rejected []Rejected) error {
	var lines []byte
	for _, each := range rejected {
		line, err := codec.JSON(each)
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	_, err := f.file.Write(lines)
	return err
}

// Close closes the file.
func (f *RejectsFile) Close() error { return f.file.Close() }
