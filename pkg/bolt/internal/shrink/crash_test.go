package shrink_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/bolt/internal/page"
	"github.com/tamp/tamp/pkg/bolt/internal/shrink"
	"github.com/tamp/tamp/pkg/store"
)

var seeds = flag.Int("seeds", 18, "files in TestEveryCrashImageHasAllTheContent")

const sectorSize = 512

// change is a write, or with nil data, a cut of the file to offset bytes.
type change struct {
	offset int64
	data   []byte
}

// crashingDisk passes changes on to the file, and knows what a power loss could leave.
type crashingDisk struct {
	*os.File
	// durable is the file as of the last sync, and pending what has changed since.
	durable []byte
	pending []change
	// beforeSync is called at the moments at which the most is pending.
	beforeSync func()
}

func (d *crashingDisk) WriteAt(b []byte, offset int64) (int, error) {
	d.pending = append(d.pending, change{offset, bytes.Clone(b)})
	return d.File.WriteAt(b, offset)
}

func (d *crashingDisk) Truncate(size int64) error {
	d.pending = append(d.pending, change{offset: size})
	return d.File.Truncate(size)
}

func (d *crashingDisk) Sync() error {
	d.beforeSync()
	d.durable, d.pending = d.image(func() bool { return true }, nil), nil
	return nil
}

// image is the file after a power loss, with those pending sectors and cuts that survive.
// With tear, the first part of a meta page that did not survive may be there all the same.
func (d *crashingDisk) image(survives func() bool, tear *rand.Rand) []byte {
	image := bytes.Clone(d.durable)
	for _, c := range d.pending {
		if c.data == nil && survives() {
			image = append(image, make([]byte, max(int(c.offset)-len(image), 0))...)[:c.offset]
		}
		offset := c.offset
		for sector := range slices.Chunk(c.data, sectorSize) {
			if !survives() {
				if sector = sector[:0]; tear != nil && len(c.data) == page.MetaSize {
					sector = c.data[:tear.IntN(page.MetaSize-16)]
				}
			}
			copy(image[min(int(offset), len(image)):], sector)
			offset += sectorSize
		}
	}
	return image
}

// judge has the bbolt library decide whether a file is sound and has the content.
func judge(t testutil.T, path string, contents ...string) {
	t.Helper()
	bolttest.Check(t, path)
	bolttest.View(t, path, func(tx *bbolt.Tx) {
		if size := bolttest.Size(t, path); tx.Size() > size {
			t.Fatalf("the file has %d bytes, and its meta page counts %d", size, tx.Size())
		}
	})
	if !slices.Contains(contents, bolttest.Content(t, path)) {
		t.Fatalf("the content changed")
	}
}

// changeEveryPage has an owner rewrite every key, add one before each, and then delete
// them all, which splits and merges every node. It finds the trees that pass Check and
// break later.
func changeEveryPage(t testutil.T, path string) {
	t.Helper()
	keys := 0
	var each func(b *bbolt.Bucket, change func(*bbolt.Bucket, []byte) error) error
	each = func(b *bbolt.Bucket, change func(*bbolt.Bucket, []byte) error) error {
		var names [][]byte
		_ = b.ForEach(func(key, _ []byte) error { // the callback gives no error
			names = append(names, bytes.Clone(key))
			return nil
		})
		for _, name := range names {
			var err error
			if child := b.Bucket(name); child != nil {
				err = each(child, change)
			} else {
				err = change(b, name)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	step := func(change func(*bbolt.Bucket, []byte) error) {
		bolttest.Update(t, path, bbolt.Options{}, func(tx *bbolt.Tx) error { return each(tx.Cursor().Bucket(), change) })
		bolttest.Check(t, path)
	}
	step(func(b *bbolt.Bucket, key []byte) error {
		keys += 2
		return errors.Join(b.Put(key, []byte("changed")), b.Put(append(key, 0xff), []byte("added")))
	})
	step(func(b *bbolt.Bucket, key []byte) error {
		keys--
		return b.Delete(key)
	})
	if keys != 0 {
		t.Fatalf("the owner found %d keys fewer than it had written", keys)
	}
}

// labelled says which image a failure is about.
type labelled struct {
	*testing.T
	label string
}

func (l labelled) Fatalf(format string, args ...any) {
	l.Helper()
	l.T.Fatalf("%s: %s", l.label, fmt.Sprintf(format, args...))
}

func TestEveryCrashImageHasAllTheContent(t *testing.T) {
	for seed := range *seeds {
		shape := bolttest.Shapes[seed%len(bolttest.Shapes)]
		t.Run(fmt.Sprint(shape, "-", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 2))
			opts := bbolt.Options{PageSize: []int{1 << 10, 4 << 10, 1 << 10, 16 << 10}[seed%4], NoFreelistSync: random.IntN(2) == 0}
			path, imagePath := filepath.Join(t.TempDir(), "db"), filepath.Join(t.TempDir(), "image")
			shape.Make(t, path, opts, opts.PageSize*(100+random.IntN(100)), uint64(seed))
			disk, contents := afterAKilledOwner(t, path, opts)

			images := 0
			disk.beforeSync = func() {
				for _, share := range []float64{0, 0.5, 0.95} {
					images++
					image := labelled{t, fmt.Sprint("image ", images)}
					testutil.Must(t, os.WriteFile(imagePath, disk.image(func() bool { return random.Float64() < share }, random), 0o600))
					judge(image, imagePath, contents...)
					if images%4 == 0 {
						rerun(image, imagePath, opts, contents)
					}
					if images%8 < 2 {
						changeEveryPage(image, imagePath)
					}
				}
				// The worst order of all: the last change overtakes everything before it.
				last := crashingDisk{durable: disk.durable, pending: disk.pending[max(len(disk.pending)-1, 0):]}
				testutil.Must(t, os.WriteFile(imagePath, last.image(func() bool { return true }, nil), 0o600))
				judge(labelled{t, "the last change alone"}, imagePath, contents...)
				if len(last.pending) > 0 && last.pending[0].data == nil {
					eitherMetaPageAloneServes(t, imagePath, opts.PageSize, contents)
				}
			}
			result, _, err := shrinkFile(t.Context(), t, path, func(f *os.File) shrink.Output {
				disk.File = f
				return disk
			})
			testutil.Must(t, err)
			if len(disk.pending) > 0 || (result.Meta.Freelist == page.NoFreelist) != opts.NoFreelistSync {
				t.Errorf("%d changes are unsynced, and the freelist is page %d; want none, and a freelist as before", len(disk.pending), result.Meta.Freelist)
			}
			judge(t, path, contents[1])
			changeEveryPage(t, path)
			t.Logf("%d images", images/3*4)
		})
	}
}

// afterAKilledOwner has the owner make one more commit, whose meta page it does not live to
// sync. It returns the disk in that state, and the content without and with that commit.
func afterAKilledOwner(t *testing.T, path string, opts bbolt.Options) (*crashingDisk, []string) {
	t.Helper()
	contents := []string{bolttest.Content(t, path)}
	metaPages := testutil.Value(os.ReadFile(path))(t)[:2*opts.PageSize]
	bolttest.Update(t, path, opts, func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucket([]byte("last commit"))
		if err != nil {
			return err
		}
		return b.SetSequence(7)
	})
	disk := &crashingDisk{durable: testutil.Value(os.ReadFile(path))(t)}
	for offset := 0; offset < len(metaPages); offset += opts.PageSize {
		if now := disk.durable[offset:][:page.MetaSize]; !bytes.Equal(now, metaPages[offset:][:page.MetaSize]) {
			disk.pending = append(disk.pending, change{int64(offset), bytes.Clone(now)})
		}
	}
	copy(disk.durable, metaPages)
	return disk, append(contents, bolttest.Content(t, path))
}

// rerun finishes an interrupted run. With a torn meta page tamp refuses the file, and
// leaves the repair to the owner.
func rerun(t testutil.T, path string, opts bbolt.Options, contents []string) {
	t.Helper()
	content := testutil.Value(os.ReadFile(path))(t)
	if _, err := page.ReadMeta(bytes.NewReader(content), int64(len(content))); errors.Is(err, store.CodeDamaged) {
		return
	}
	result, _, err := shrinkFile(context.Background(), t, path, withoutSyncs)
	testutil.Must(t, err)
	judge(t, path, contents...)
	if (result.Meta.Freelist == page.NoFreelist) != opts.NoFreelistSync {
		t.Fatalf("after a second run the freelist is page %d, want one only if the owner stores it", result.Meta.Freelist)
	}
}

func eitherMetaPageAloneServes(t *testing.T, path string, pageSize int, contents []string) {
	t.Helper()
	whole := testutil.Value(os.ReadFile(path))(t)
	for slot := range 2 {
		damaged := bytes.Clone(whole)
		damaged[slot*pageSize+page.HeaderSize+56] ^= 1 // in its checksum
		testutil.Must(t, os.WriteFile(path, damaged, 0o600))
		judge(labelled{t, fmt.Sprint("the cut file without meta page ", slot)}, path, contents...)
	}
}

// faultyDisk lets fault decide the fate of each write and sync, which it is told by number.
type faultyDisk struct {
	*os.File
	calls int
	fault func(call int, data []byte) error
}

func (d *faultyDisk) WriteAt(b []byte, offset int64) (int, error) {
	d.calls++
	b = bytes.Clone(b)
	if err := d.fault(d.calls, b); err != nil {
		return 0, err
	}
	return d.File.WriteAt(b, offset)
}

func (d *faultyDisk) Sync() error {
	d.calls++
	return d.fault(d.calls, nil)
}

// eachFault shrinks a new copy of one file for each of its writes and syncs, with the fault
// at that call. The content must survive each, and check is told how the run ended.
func eachFault(t *testing.T, fault func(cancel func(), data []byte) error, check func(path string, err error)) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	bolttest.Nested.Make(t, path, bbolt.Options{PageSize: 1024}, 300<<10, 1)
	original, content := testutil.Value(os.ReadFile(path))(t), bolttest.Content(t, path)
	for faultAt, reached := 1, true; reached; faultAt++ {
		testutil.Must(t, os.WriteFile(path, original, 0o600))
		reached = false
		ctx, cancel := context.WithCancel(t.Context())
		_, _, err := shrinkFile(ctx, t, path, func(f *os.File) shrink.Output {
			return &faultyDisk{File: f, fault: func(call int, data []byte) error {
				if call != faultAt {
					return nil
				}
				reached = true
				return fault(cancel, data)
			}}
		})
		cancel()
		judge(labelled{t, fmt.Sprint("a fault at call ", faultAt)}, path, content)
		if reached {
			check(path, err)
		}
	}
}

func TestAFailedWriteOrSyncLosesNothing(t *testing.T) {
	t.Parallel()
	eachFault(t, func(func(), []byte) error { return syscall.ENOSPC }, func(_ string, err error) {
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("got %v, want the disk's error", err)
		}
	})
}

func TestACancelledRunLeavesAStoredFreelist(t *testing.T) {
	t.Parallel()
	cancelled := 0
	eachFault(t, func(cancel func(), _ []byte) error {
		cancel()
		return nil
	}, func(path string, err error) {
		if errors.Is(err, context.Canceled) {
			cancelled++
		} else if err != nil {
			t.Errorf("got %v, want a cancel or success", err)
		}
		content := testutil.Value(os.ReadFile(path))(t)
		meta := testutil.Value(page.ReadMeta(bytes.NewReader(content), int64(len(content))))(t)
		if meta.Freelist == page.NoFreelist || meta.Shrinking != page.NotShrinking {
			t.Errorf("the meta page is %+v, want a finished one with a freelist", meta)
		}
	})
	if cancelled == 0 {
		t.Error("no run was cancelled")
	}
}

func TestABatchThatReadsBackWrongIsNotCommitted(t *testing.T) {
	t.Parallel()
	corrupted, mismatches := 0, 0
	eachFault(t, func(_ func(), data []byte) error {
		switch {
		case len(data) < 1024: // a sync or a meta page
			return nil
		case page.Page(data).Kind() == page.Freelist:
			data[10] ^= 1 // the count
		default:
			page.Page(data).Element(0).Key[0] ^= 1
		}
		corrupted++
		return nil
	}, func(_ string, err error) {
		if errors.Is(err, store.CodeMismatch) {
			mismatches++
		}
	})
	if corrupted == 0 || mismatches != corrupted {
		t.Errorf("%d of %d wrong writes were noticed, want all", mismatches, corrupted)
	}
}

// The run takes no lock itself, so here an owner commits as if locks did not reach it.
func TestTheCommitOfAnOwnerThatIgnoresTheLockIsKept(t *testing.T) {
	t.Parallel()
	path, opts := filepath.Join(t.TempDir(), "db"), bbolt.Options{PageSize: 1024}
	bolttest.Nested.Make(t, path, opts, 300<<10, 1)
	original := testutil.Value(os.ReadFile(path))(t)
	for commitAt := 1; ; commitAt++ {
		testutil.Must(t, os.WriteFile(path, original, 0o600))
		syncs, content := 0, ""
		_, _, err := shrinkFile(t.Context(), t, path, func(f *os.File) shrink.Output {
			return &faultyDisk{File: f, fault: func(_ int, data []byte) error {
				if data != nil {
					return nil
				}
				syncs++
				if syncs == commitAt {
					bolttest.Update(t, path, opts, bolttest.Fill(1e6, 1e6+50, 100, 1))
					content = bolttest.Content(t, path)
				}
				return nil
			}}
		})
		if content == "" {
			return
		}
		judge(labelled{t, fmt.Sprint("a commit at sync ", commitAt)}, path, content)
		if err != nil && !errors.Is(err, store.CodeBusy) {
			t.Errorf("a commit at sync %d: got %v, want busy", commitAt, err)
		}
	}
}
