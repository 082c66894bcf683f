package mergetree_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// MinLZ files are columnar, and Pebble writes those from a goroutine of its own.
var bothFormats = []store.Compression{store.Snappy, store.MinLZ}

func newRigOf(t testingT, codec store.Compression, options string) *rig {
	r := newRig(t, options)
	r.config.Layout.Compression = codec
	r.reopen()
	return r
}

func contentOf(rows []row.Row) content {
	all := content{}
	for _, r := range rows {
		all[string(r.Key)] = string(r.Value)
	}
	return all
}

func (r *rig) readFile(name string) []byte {
	file, err := r.disk.Open(dir + "/" + name)
	testutil.Must(r.t, err)
	data, err := io.ReadAll(file)
	testutil.Must(r.t, errors.Join(err, file.Close()))
	return data
}

func (r *rig) writeFile(name string, data []byte) {
	file, err := r.disk.Create(dir+"/"+name, vfs.WriteCategoryUnspecified)
	testutil.Must(r.t, err)
	_, err = file.Write(bytes.Clone(data))
	testutil.Must(r.t, errors.Join(err, file.Close()))
}

func TestAppendingToARowThatWasReadChangesNothing(t *testing.T) {
	for _, codec := range append(bothFormats, store.NoCompression) {
		r := newRigOf(t, codec, "changelog-producer=input")
		rows := span(0, 50, 0)
		extend := func(each row.Row, err error) {
			testutil.Must(r.t, err)
			if cap(each.Key) > len(each.Key) || cap(each.Value) > len(each.Value) {
				t.Errorf("%s: there is spare capacity behind %s, want none", codec, each.Key)
			}
			_, _ = append(each.Key, 0), append(each.Value, 0)
		}
		testutil.Must(r.t, r.Write(ctx, rows...))
		r.Scan(ctx, nil, nil)(func(each row.Row, err error) bool { extend(each, err); return true })
		r.commit(1)
		r.Scan(ctx, nil, nil)(func(each row.Row, err error) bool { extend(each, err); return true })
		c := r.committed()
		for change, err := range c.Changelog(ctx, 0) {
			extend(change.Row, err)
		}
		c.Close()
		r.want("the table", r.content(), contentOf(rows))
	}
}

func TestADirectoryIsLockedUnderEachOfItsNames(t *testing.T) {
	r := &rig{t: t}
	base := t.TempDir()
	t.Chdir(base)
	tree, err := mergetree.Open("tree", mergetree.Config{})
	testutil.Must(r.t, err)
	defer func() { testutil.Must(r.t, tree.Close()) }()
	r.Tree = tree
	r.Writer = tree.Writer()
	r.flush(put("k", "v"))
	testutil.Must(r.t, os.Symlink("tree", "link"))
	for _, name := range []string{filepath.Join(base, "tree"), "link"} {
		second, err := mergetree.Open(name, mergetree.Config{})
		if err == nil {
			testutil.Must(r.t, second.Close())
		}
		r.wantError(err, store.CodeLocked, "open already")
	}
	t.Chdir(t.TempDir())
	r.commit(1)
	r.want("the table", r.content(), content{"k": "v"})
}

func TestATreeOpensOnAFullDiskAndFreesWhatACrashLeft(t *testing.T) {
	r := newRig(t, "")
	r.flush(put("k", "v"))
	s := r.commit(1)
	testutil.Must(r.t, r.Close())
	r.writeFile("0123456789abcdef.data.sst", []byte("half a compaction"))
	r.fault.Store(new(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite {
			return syscall.ENOSPC
		}
		return nil
	}))
	r.open()
	r.wantOnly(s)
	r.want("the table", r.content(), content{"k": "v"})
}

// wantOrDamaged fails if rows end well and are not those wanted.
func (r *rig) wantOrDamaged(what string, rows iter.Seq2[row.Row, error], want content) {
	got := content{}
	for each, err := range rows {
		if err != nil {
			r.wantError(fmt.Errorf("%s: %w", what, err), store.CodeDamaged, ".sst")
			return
		}
		got[string(each.Key)] = string(each.Value)
	}
	r.want(what, got, want)
}

// The footer of the row format has no checksum.
func TestNoFlippedBitInAFooterChangesARow(t *testing.T) {
	for _, codec := range bothFormats {
		r := newRigOf(t, codec, "")
		rows := span(0, 20, 0)
		r.flush(rows...)
		name := r.commit(1).Files()[0].Name
		original := r.readFile(name)
		for bit := range 64 * 8 {
			damaged := bytes.Clone(original)
			damaged[len(damaged)-1-bit/8] ^= 1 << (bit % 8)
			r.writeFile(name, damaged)
			r.reopen()
			r.wantOrDamaged(fmt.Sprint(codec, " bit ", bit), r.Scan(ctx, nil, nil), contentOf(rows))
		}
	}
}

func TestAWriteErrorAtAnyPointLeavesNoFile(t *testing.T) {
	for _, codec := range bothFormats {
		r := newRigOf(t, codec, "changelog-producer=input target-file-size=200kb")
		rows := span(0, 6000, 0)
		empty := r.commit(1)
		testutil.Must(r.t, r.Write(ctx, rows...))
		for failing := 1; ; failing++ {
			var mu sync.Mutex
			left := failing
			r.fault.Store(new(func(op errorfs.Op) error {
				mu.Lock()
				defer mu.Unlock()
				if op.Kind == errorfs.OpFileWrite {
					left--
					if left == 0 {
						return errorfs.ErrInjected
					}
				}
				return nil
			}))
			err := r.Flush(ctx)
			if !errors.Is(err, errorfs.ErrInjected) {
				testutil.Must(r.t, err)
				if left <= 0 || failing < 4 {
					t.Errorf("%s: write %d did not fail the flush, want an error from each of at least three writes", codec, failing)
				}
				break
			}
			r.wantOnly(empty)
		}
		r.want("the table", r.content(), contentOf(rows))
	}
}

func TestTheLargestAndOddestRowsComeBack(t *testing.T) {
	long := strings.Repeat("\xff", row.MaxKeySize-1)
	noise := make([]byte, row.MaxValueSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	rows := []row.Row{put("\x00", ""), put("\x00\x00", "\x80"), put("\xff", "\x00"), put(long[:8], "\xc0"), put(long, string(noise))}
	for i := range 20 {
		rows = append(rows, put(long+string(rune(i)), ""))
	}
	for _, codec := range bothFormats {
		r := newRigOf(t, codec, "changelog-producer=lookup deletion-vectors.enabled=true")
		r.flush(rows...)
		r.flush(rows[:4]...)
		r.run(store.Request{Mode: store.Optimize})
		r.reopen()
		r.want("the table", r.content(), contentOf(rows))
		for _, each := range rows {
			if value, found, err := r.Get(each.Key); err != nil || !found || !bytes.Equal(value, each.Value) {
				t.Errorf("%s: %.20q has %d bytes, %v, %v; want the value that was written", codec, each.Key, len(value), found, err)
			}
		}
	}
}

// A roaring bitmap changes its form after 4096 entries, and when it is full.
func TestDeletionVectorsOfEachFormOutliveAReopen(t *testing.T) {
	const total = 1<<16 + 9
	r := newRig(t, "deletion-vectors.enabled=true compaction.max-size-amplification-percent=100000")
	r.flush(span(0, total, 0)...)
	gone := 0
	for _, upTo := range []int{4096, 4097, 1 << 16} {
		for ; gone < upTo; gone++ {
			testutil.Must(r.t, r.Write(ctx, del(fmt.Sprintf("key%06d", gone))))
		}
		if s := r.commit(1); s.Files()[0].Rows != total {
			t.Fatalf("got files %+v, want the first to keep its %d rows", s.Files(), total)
		}
		r.reopen()
		if left := len(r.content()); left != total-gone {
			t.Errorf("%d rows are left after %d deletes, want %d", left, gone, total-gone)
		}
	}
}

func TestAReaderFarIntoAChangelogFileSkipsWhatLiesBefore(t *testing.T) {
	for _, codec := range bothFormats {
		r := newRigOf(t, codec, "changelog-producer=input")
		rows := span(0, 30_000, 0)
		r.flush(put("a", "first"))
		r.flush(rows...)
		r.commit(1)
		reads := 0
		r.onRead(func() { reads++ })
		if got, want := r.changelog(30_000), fmt.Sprintf("+I%s=%s", rows[29_999].Key, rows[29_999].Value); got != want || reads > 8 {
			t.Errorf("%s: got %q in %d reads, want %q", codec, got, reads, want)
		}
	}
}

func TestEveryCloseWaitsUntilTheDirectoryIsFree(t *testing.T) {
	r := newRig(t, "")
	r.flush(put("k", "1"))
	r.flush(put("k", "2"))
	held, release := r.holdReads()
	testutil.Must(r.t, r.Writer.Compact(ctx, true))
	<-held
	var closers sync.WaitGroup
	for range 2 {
		closers.Go(func() {
			_ = r.Close()
			if names, _ := r.disk.List(dir); len(names) != 2 {
				t.Errorf("Close left %v, want only LOCK and SNAPSHOT", names)
			}
		})
	}
	r.wantError(r.Sync(ctx), store.CodeClosed, "closed")
	release()
	closers.Wait()
}

func TestCommitsGoOnBesideACompactionOfTheStore(t *testing.T) {
	r := newRig(t, "")
	for salt := range uint64(10) {
		r.flush(span(0, 500, salt)...)
		r.flush(span(0, 500, salt+1)...)
		done := make(chan error, 1)
		go func() {
			_, err := r.Tree.Compact(ctx, store.Request{Mode: store.Optimize, Verify: true})
			done <- err
		}()
		for len(done) == 0 {
			r.commit(1)
		}
		testutil.Must(r.t, <-done)
		r.wantOnly(r.commit(1))
		r.want("the table", r.content(), contentOf(span(0, 500, salt+1)))
	}
}
