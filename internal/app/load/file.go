package load

import (
	"bufio"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
)

// File is one input of a load.
type File struct {
	Name string
	// stream is set if the file is already open.
	stream *os.File
	info   os.FileInfo
}

// Files returns the files at these paths, of which "-" is standard input. So is no path at all. It
// fails if one is missing, so that a mistyped name stops a load before its first write.
func Files(paths []string, stdin *os.File) (files []File, err error) {
	if len(paths) == 0 {
		paths = []string{"-"}
	}
	for _, path := range paths {
		file := File{Name: path}
		if path == "-" {
			file = File{Name: "standard input", stream: stdin}
			file.info, err = stdin.Stat()
		} else {
			file.info, err = os.Stat(path)
		}
		if err != nil {
			return nil, err
		}
		if file.info.IsDir() {
			return nil, invalid("%s is a directory; name the files in it", file.Name)
		}
		files = append(files, file)
	}
	return files, nil
}

// formatOfName returns the format that a file has by default.
func formatOfName(name string) Format {
	switch filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz")) {
	case ".csv", ".tsv":
		return CSV
	}
	return Rows
}

// input is an open file, which counts the bytes read from it.
type input struct {
	File
	source *os.File
	read   atomic.Int64
}

func (f File) open() (in *input, err error) {
	in = &input{File: f, source: f.stream}
	if f.stream == nil {
		in.source, err = os.Open(f.Name)
	}
	return in, err
}

func (in *input) close() {
	if in.stream == nil {
		_ = in.source.Close() // It was only read.
	}
}

// Read implements io.Reader.
func (in *input) Read(p []byte) (int, error) {
	n, err := in.source.Read(p)
	in.read.Add(int64(n))
	return n, err
}

// partRead returns Progress.Read.
func (in *input) partRead() float64 {
	if !in.info.Mode().IsRegular() || in.info.Size() == 0 {
		return -1
	}
	return min(float64(in.read.Load())/float64(in.info.Size()), 1)
}

const gzipMagic = "\x1f\x8b"

// decode returns the text of a file, which may be compressed with gzip.
func decode(raw io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(raw, 64<<10)
	// An error shows again at the next read.
	if start, _ := buffered.Peek(len(gzipMagic)); string(start) != gzipMagic {
		return text.NewReader(buffered), nil
	}
	unpacked, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, err
	}
	return text.NewReader(unpacked), nil
}

// records returns the records of a file in a format.
func (c *columns) records(raw io.Reader, format Format) records {
	return func(yield func(record, []messages.Row) bool) {
		decoded, err := decode(raw)
		switch {
		case err != nil:
			yield(readError(1, err), nil)
		case format == CSV:
			c.csvRecords(decoded)(yield)
		case format == JSON:
			lineRecords(decoded, format, c.parseObjectLine)(yield)
		case format == Debezium:
			lineRecords(decoded, format, newEvents(c).parse)(yield)
		default:
			lineRecords(decoded, format, c.parseRow)(yield)
		}
	}
}
