package offline

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// badSector cannot be read from its end on.
type badSector struct {
	*bytes.Reader
	reads int
}

var errSector = errors.New("bad sector")

func (b *badSector) ReadAt(p []byte, offset int64) (int, error) {
	b.reads++
	n, err := b.Reader.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		err = errSector
	}
	return n, err
}

func TestReadingAheadChangesNoAnswer(t *testing.T) {
	content := make([]byte, 3*readSize+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	random := rand.New(rand.NewPCG(1, 0))
	plain := &badSector{Reader: bytes.NewReader(content)}
	ahead := &readAhead{file: &badSector{Reader: bytes.NewReader(content)}}
	offset := 0
	for range 5000 {
		size := 1 + random.IntN(1<<random.IntN(18))
		if offset > len(content) || random.IntN(8) == 0 {
			offset = random.IntN(len(content) + 100)
		}
		want := make([]byte, size)
		got := make([]byte, size)
		wantN, wantErr := plain.ReadAt(want, int64(offset))
		if n, err := ahead.ReadAt(got, int64(offset)); n != wantN || !errors.Is(err, wantErr) || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes at %d: got %d, %v; want %d, %v and the same bytes", size, offset, n, err, wantN, wantErr)
		}
		offset += size
	}
}

func TestReadingAheadSavesReads(t *testing.T) {
	file := &badSector{Reader: bytes.NewReader(make([]byte, 4*readSize))}
	block := make([]byte, 4096)
	ahead := &readAhead{file: file}
	for offset := int64(0); offset < file.Size(); offset += int64(len(block)) {
		if _, err := ahead.ReadAt(block, offset); err != nil {
			t.Fatal(err)
		}
	}
	if file.reads != 4 {
		t.Errorf("made %d reads, want 4", file.reads)
	}
}

func TestSyncAnswersForBufferedWrites(t *testing.T) {
	for name, full := range map[string]bool{"room": false, "no room": true} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			info, err := os.Stat(dir)
			if err != nil {
				t.Fatal(err)
			}
			d := &Disk{ctx: t.Context(), dir: pebbledir.Dir{Path: dir}, access: disk.Access{Owner: disk.OwnerOf(info)}}
			path := filepath.Join(dir, "000007.sst")
			want := "block"
			wantErr := error(nil)
			if full {
				d.reserve = 1 << 62
				d.full = true
				want = ""
				wantErr = store.CodeNoSpace
			}
			file, err := d.Create(path)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close() //nolint:errcheck // Sync has given the verdict
			if _, err := file.Write([]byte("block")); err != nil {
				t.Fatal(err)
			}
			err = file.Sync()
			if got, _ := os.ReadFile(path); !errors.Is(err, wantErr) || string(got) != want {
				t.Errorf("the file holds %q after %v, want %q after %v", got, err, want, wantErr)
			}
		})
	}
}
