package shrink_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/shrink"
)

var randomFiles = flag.Int("files", 24, "files in TestRandomContentSurvives")

// randomOwner writes content that the fixed shapes lack.
type randomOwner struct {
	*rand.Rand
	pageSize int
	// One key in longKeyOdds is long, and one value in longValueOdds.
	longKeyOdds, longValueOdds int
	// bytesLeft is what the owner may still write in this commit.
	bytesLeft int
}

func (o *randomOwner) key() []byte {
	key := binary.BigEndian.AppendUint64(nil, o.Uint64())
	if o.IntN(o.longKeyOdds) == 0 {
		// One byte stays spare for changeEveryPage.
		length := []int{100, o.pageSize / 2, o.pageSize, bbolt.MaxKeySize - 1}[o.IntN(4)]
		key = append(key, bytes.Repeat(key[:1], length-len(key))...)
	}
	o.bytesLeft -= page.ElementSize + len(key)
	return key
}

func (o *randomOwner) value() []byte {
	length := []int{0, 1, o.IntN(50), o.IntN(o.pageSize / 4)}[o.IntN(4)]
	if o.IntN(o.longValueOdds) == 0 {
		length = o.IntN(o.pageSize << o.IntN(6))
	}
	o.bytesLeft -= length
	return bytes.Repeat([]byte{byte(o.Uint32())}, length)
}

// fill adds up to count entries to b. Some are buckets: empty, inline, large, or the first of
// a deep chain.
func (o *randomOwner) fill(b *bbolt.Bucket, count int) error {
	b.FillPercent = []float64{0.1, 0.5, 1}[o.IntN(3)]
	err := b.SetSequence(o.Uint64())
	for ; count > 0 && o.bytesLeft > 0 && err == nil; count-- {
		if o.IntN(25) > 0 {
			err = b.Put(o.key(), o.value())
			continue
		}
		depth := 1
		if o.IntN(40) == 0 {
			depth += o.IntN(60)
		}
		child := b
		for range depth {
			if child, err = child.CreateBucket(o.key()); err != nil {
				return err
			}
		}
		err = o.fill(child, []int{0, 0, 1, 3, 10, 100}[o.IntN(6)])
	}
	return err
}

// thin deletes about the given share of the values in and under b, and a few buckets.
func (o *randomOwner) thin(b *bbolt.Bucket, share float64) error {
	var keys [][]byte
	err := b.ForEach(func(key, _ []byte) error {
		keys = append(keys, bytes.Clone(key))
		return nil
	})
	for _, key := range keys {
		switch child := b.Bucket(key); {
		case child != nil && o.Float64() < share/10:
			err = errors.Join(err, b.DeleteBucket(key))
		case child != nil:
			err = errors.Join(err, o.thin(child, share))
		case o.Float64() < share:
			err = errors.Join(err, b.Delete(key))
		}
	}
	return err
}

// makeRandomFile makes a file that has served, or a snapshot of one. A file of a single
// commit has almost no free page.
func makeRandomFile(t *testing.T, path string, opts bbolt.Options, random *rand.Rand) {
	t.Helper()
	odds := []int{3, 30, math.MaxInt, math.MaxInt}
	owner := randomOwner{Rand: random, pageSize: opts.PageSize, longKeyOdds: odds[random.IntN(4)], longValueOdds: odds[random.IntN(4)]}
	var changes []func(*bbolt.Tx) error
	for commit := range 1 + random.IntN(5) {
		changes = append(changes, func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucketIfNotExists([]byte{byte(random.IntN(2))})
			if err != nil {
				return err
			}
			if commit%2 == 1 {
				return owner.thin(b, random.Float64())
			}
			owner.bytesLeft = opts.PageSize * (1 + random.IntN(300))
			return owner.fill(b, math.MaxInt)
		})
	}
	if random.IntN(2) == 0 {
		bolttest.Update(t, path, opts, changes...)
		return
	}
	bolttest.Update(t, path+".source", opts, changes...)
	bolttest.View(t, path+".source", func(tx *bbolt.Tx) { testutil.Must(t, tx.CopyFile(path, 0o600)) })
}

// cancelling cancels a run at one of its syncs.
type cancelling struct {
	*os.File
	syncsLeft int
	cancel    context.CancelFunc
}

func (c *cancelling) Sync() error {
	c.syncsLeft--
	if c.syncsLeft == 0 {
		c.cancel()
	}
	return nil
}

// shrinkAndJudge shrinks a file, with a cancel at the given sync unless that is 0. The file must
// then have its content, a freelist if it had one, and no more bytes than before.
func shrinkAndJudge(t *testing.T, path string, opts bbolt.Options, cancelAt int) {
	t.Helper()
	content, before := bolttest.Content(t, path), bolttest.Size(t, path)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, plan, err := shrinkFile(ctx, t, path, func(f *os.File) shrink.Output { return &cancelling{f, cancelAt, cancel} })
	if err != nil && !errors.Is(err, context.Canceled) {
		t.Errorf("the run failed with %q, want no error", err)
	}
	if result.Meta.Shrinking != page.NotShrinking || (result.Meta.Freelist == page.NoFreelist) != opts.NoFreelistSync {
		t.Errorf("the run (%v) left %+v, want a finished file with a freelist as before", err, result.Meta)
	}
	after := bolttest.Size(t, path)
	if after > before {
		t.Errorf("the file has %d bytes, want at most the %d that it had", after, before)
	}
	t.Logf("cancel at %d: %d to %d bytes, %.2f of the copy; wrote %.1f of it",
		cancelAt, before, after, float64(after)/float64(plan.Meta.Size()), float64(result.Written)/float64(plan.Meta.Size()))
	judge(t, path, content)
}

func TestRandomContentSurvives(t *testing.T) {
	for seed := range *randomFiles {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 3))
			opts := bbolt.Options{PageSize: 1 << (10 + 2*random.IntN(2)), NoFreelistSync: random.IntN(3) == 0}
			path := filepath.Join(t.TempDir(), "db")
			makeRandomFile(t, path, opts, random)
			if random.IntN(2) == 0 {
				shrinkAndJudge(t, path, opts, 1+random.IntN(20))
			}
			shrinkAndJudge(t, path, opts, 0)
			changeEveryPage(t, path)
		})
	}
}

// A cancel leaves the free pages in the file, and their count does not fit a page's header.
func TestALongFreelistIsStored(t *testing.T) {
	path, opts := filepath.Join(t.TempDir(), "db"), bbolt.Options{PageSize: 1024}
	put := func(name string, size int) func(*bbolt.Tx) error {
		return func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucket([]byte(name))
			if err != nil {
				return err
			}
			return b.Put([]byte("key"), make([]byte, size))
		}
	}
	bolttest.Update(t, path, opts, put("deleted", 66_000*opts.PageSize), put("kept", 20*opts.PageSize),
		func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte("deleted")) })
	shrinkAndJudge(t, path, opts, 1)
	if pages := bolttest.Size(t, path) / int64(opts.PageSize); pages < 66_000 {
		t.Fatalf("the cancelled run left %d pages, want all 66,000 free ones", pages)
	}
	shrinkAndJudge(t, path, opts, 0)
	changeEveryPage(t, path)
}

// bbolt's hashmap freelist, which etcd uses, scatters a bucket's leaves over the file.
func TestACancelAmongScatteredFreePagesStoresTheFreelist(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "db")
	opts := bbolt.Options{PageSize: 1024, FreelistType: bbolt.FreelistMapType, NoSync: true}
	random := rand.New(rand.NewPCG(1, 1))
	put := func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte("data"))
		for i := 0; i < 60 && err == nil; i++ {
			err = b.Put(binary.BigEndian.AppendUint64(nil, random.Uint64()), make([]byte, 150))
		}
		return err
	}
	bolttest.Update(t, path, opts, slices.Repeat([]func(*bbolt.Tx) error{put}, 700)...)
	var size int64
	bolttest.View(t, path, func(tx *bbolt.Tx) { size = tx.Size() })
	original := testutil.Value(os.ReadFile(path))(t)[:size]
	for _, cancelAt := range []int{20, 30, 40} {
		testutil.Must(t, os.WriteFile(path, original, 0o600))
		shrinkAndJudge(t, path, opts, cancelAt)
	}
}
