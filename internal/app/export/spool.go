package export

import (
	"bufio"
	"encoding/gob"
	"fmt"
	"io"
	"os"

	"github.com/tamp/tamp/pkg/messages"
)

// spool keeps rows in a temporary file, so that they can be read a second time as they were.
type spool struct {
	file     *os.File
	buffered *bufio.Writer
	encoder  *gob.Encoder
	count    int
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "tamp-export-")
	if err != nil {
		return nil, spoolError(err)
	}
	// Without a name, the file is gone however the process ends. Windows refuses this until close.
	_ = os.Remove(file.Name())
	buffered := bufio.NewWriterSize(file, 64<<10)
	return &spool{file: file, buffered: buffered, encoder: gob.NewEncoder(buffered)}, nil
}

func spoolError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("keep the rows in a temporary file: %w; set TMPDIR to a directory that has room for them", err)
}

func (s *spool) add(r messages.Row) error {
	s.count++
	return spoolError(s.encoder.Encode(&r))
}

// rows is the scan of all that were added.
func (s *spool) rows(yield func(messages.Row, error) bool) {
	err := s.buffered.Flush()
	if err == nil {
		_, err = s.file.Seek(0, io.SeekStart)
	}
	decoder := gob.NewDecoder(bufio.NewReaderSize(s.file, 64<<10))
	for i := 0; i < s.count && err == nil; i++ {
		var r messages.Row
		if err = decoder.Decode(&r); err == nil && !yield(r, nil) {
			return
		}
	}
	if err != nil {
		yield(messages.Row{}, spoolError(err))
	}
}

// close deletes the file. Nothing depends on its content any more, so errors do not matter.
func (s *spool) close() {
	_ = s.file.Close()
	_ = os.Remove(s.file.Name())
}
