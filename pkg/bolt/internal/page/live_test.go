package page

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
)

// bucketCounter is a LiveVisitor that counts the buckets.
type bucketCounter struct {
	Discard
	buckets int
}

func (*bucketCounter) Put(_, _ []byte, _ int) error { return nil }

func (*bucketCounter) Page(Usage) {}

func (c *bucketCounter) Enter([]byte, uint64) (bool, error) {
	c.buckets++
	return true, nil
}

func TestALiveWalkStopsAtABucketThatHoldsItself(t *testing.T) {
	raw, _ := sample(t)
	meta := testutil.Value(ReadMeta(bytes.NewReader(raw), int64(len(raw))))(t)
	order.PutUint64(Page(raw[int(meta.Root)*testPageSize:]).Element(1).Value, uint64(meta.Root))
	path := filepath.Join(t.TempDir(), "store.db")
	testutil.Must(t, os.WriteFile(path, raw, 0o600))
	f := testutil.Value(os.Open(path))(t)
	defer func() { testutil.Must(t, f.Close()) }()

	var counter bucketCounter
	err := testutil.Value(OpenLive(t.Context(), f))(t).Walk(t.Context(), &counter)
	if !errors.Is(err, ErrUnreadable) || counter.buckets > 4 {
		t.Errorf("got %v after %d buckets, want the file called unreadable after at most 4", err, counter.buckets)
	}
}
