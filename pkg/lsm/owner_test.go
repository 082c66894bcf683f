package lsm_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/cockroachdb/pebble"
	bloomv1 "github.com/cockroachdb/pebble/bloom"
	v2 "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/tamp/tamp/internal/base/disk/disktest"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/lsm/lsmv1"
	"github.com/tamp/tamp/pkg/store"
)

// owner is a program that keeps a store with an upstream Pebble. It both makes
// the stores of these tests and judges them.
type owner struct {
	version, format int
	walDir          string
	// tuned is zstd (Snappy on v1), 8 KiB blocks and 14-bit filters.
	tuned    bool
	prepared bool
	v1       func(*v1.Options)
	v2       func(*v2.Options)
}

var (
	oldOwner = owner{version: 1, format: 1}
	newOwner = owner{version: 2, format: 24}
)

func (o owner) String() string { return fmt.Sprintf("v%d-format%d", o.version, o.format) }

func each(t *testing.T, test func(*testing.T, owner), owners ...owner) {
	if len(owners) == 0 {
		owners = []owner{oldOwner, newOwner}
	}
	for _, o := range owners {
		t.Run(o.String(), func(t *testing.T) {
			t.Parallel()
			test(t, o)
		})
	}
}

type closedStore interface {
	store.Store
	Check(context.Context) error
	Preflight(context.Context, store.Request) error
	Inspect(context.Context, bool) (store.Info, error)
}

func (o owner) closed(dir string) closedStore {
	if o.format < 13 {
		return lsmv1.Closed(dir)
	}
	return lsm.Closed(dir)
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

type quiet struct{}

func (quiet) Infof(string, ...any)              {}
func (quiet) Errorf(string, ...any)             {}
func (quiet) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// db is an owner's open store. Exactly one of v1 and v2 is set.
type db struct {
	t  failer
	v1 *v1.DB
	v2 *v2.DB
	// attach gives it to tamp.
	attach func() (store.Store, error)
}

const tableSize = 128 << 10

func (o owner) open(t failer, dir string) db {
	t.Helper()
	d := db{t: t}
	var err error
	if o.version == 1 {
		options := &v1.Options{
			FormatMajorVersion: v1.FormatMajorVersion(o.format), WALDir: o.walDir, Logger: quiet{},
			DisableAutomaticCompactions: true, L0StopWritesThreshold: 1000,
			Levels: []v1.LevelOptions{{TargetFileSize: tableSize}},
		}
		if o.format >= 8 {
			comparer := *v1.DefaultComparer
			comparer.Split = func(key []byte) int { return len(key) }
			options.Comparer = &comparer
		}
		if o.tuned {
			options.Levels[0].BlockSize = 8 << 10
			options.Levels[0].FilterPolicy = bloomv1.FilterPolicy(14)
		}
		if o.v1 != nil {
			o.v1(options)
		}
		if o.prepared {
			options = lsmv1.Prepare(options)
		}
		d.v1, err = v1.Open(dir, options)
		d.attach = func() (store.Store, error) { return lsmv1.Attach(d.v1, options) }
	} else {
		options := &v2.Options{
			FormatMajorVersion: v2.FormatMajorVersion(o.format), WALDir: o.walDir, Logger: quiet{},
			DisableAutomaticCompactions: true, L0StopWritesThreshold: 1000,
		}
		options.TargetFileSizes[0] = tableSize
		if o.tuned {
			options.Levels[0] = v2.LevelOptions{
				BlockSize: 8 << 10, FilterPolicy: bloom.FilterPolicy(14),
				Compression: func() *sstable.CompressionProfile { return sstable.ZstdCompression },
			}
		}
		if o.v2 != nil {
			o.v2(options)
		}
		if o.prepared {
			options = lsm.Prepare(options)
		}
		d.v2, err = v2.Open(dir, options)
		d.attach = func() (store.Store, error) { return lsm.Attach(d.v2, options) }
	}
	testutil.Must(t, err)
	return d
}

func (d db) do(old func(*v1.DB) error, current func(*v2.DB) error) {
	d.t.Helper()
	if d.v1 != nil {
		testutil.Must(d.t, old(d.v1))
	} else {
		testutil.Must(d.t, current(d.v2))
	}
}

func (d db) set(k, v []byte) {
	d.do(func(p *v1.DB) error { return p.Set(k, v, v1.NoSync) }, func(p *v2.DB) error { return p.Set(k, v, v2.NoSync) })
}

func (d db) merge(k, v []byte) {
	d.do(func(p *v1.DB) error { return p.Merge(k, v, v1.NoSync) }, func(p *v2.DB) error { return p.Merge(k, v, v2.NoSync) })
}

func (d db) delete(k []byte) {
	d.do(func(p *v1.DB) error { return p.Delete(k, v1.NoSync) }, func(p *v2.DB) error { return p.Delete(k, v2.NoSync) })
}

func (d db) deleteRange(a, b []byte) {
	d.do(func(p *v1.DB) error { return p.DeleteRange(a, b, nil) }, func(p *v2.DB) error { return p.DeleteRange(a, b, nil) })
}

func (d db) setRange(a, b, v []byte) {
	d.do(func(p *v1.DB) error { return p.RangeKeySet(a, b, nil, v, nil) }, func(p *v2.DB) error { return p.RangeKeySet(a, b, nil, v, nil) })
}

func (d db) flush() { d.do((*v1.DB).Flush, (*v2.DB).Flush) }
func (d db) close() { d.do((*v1.DB).Close, (*v2.DB).Close) }

func (d db) compact() {
	d.do(func(p *v1.DB) error { return p.Compact(nil, []byte{0xff}, false) },
		func(p *v2.DB) error { return p.Compact(context.Background(), nil, []byte{0xff}, false) })
}

func (d db) snapshot() io.Closer {
	if d.v1 != nil {
		return d.v1.NewSnapshot()
	}
	return d.v2.NewSnapshot()
}

func key(i int) []byte { return fmt.Appendf(nil, "shared%08d", i) }

// fill writes n keys whose 100-byte values do not compress.
func (d db) fill(n int) {
	random := rand.NewChaCha8([32]byte{byte(n)})
	value := make([]byte, 100)
	for i := range n {
		_, _ = random.Read(value)
		d.set(key(i), value)
	}
}

// bloat makes a store of n keys at the bottom, with every other one deleted above.
func (o owner) bloat(t failer, dir string, n int) {
	d := o.open(t, dir)
	d.fill(n)
	d.compact()
	for i := 0; i < n; i += 2 {
		d.delete(key(i))
	}
	d.flush()
	d.close()
}

func (o owner) openReadOnly(t failer, dir string) db {
	t.Helper()
	tweak1 := o.v1
	tweak2 := o.v2
	o.v1 = func(options *v1.Options) {
		options.ReadOnly = true
		if tweak1 != nil {
			tweak1(options)
		}
	}
	o.v2 = func(options *v2.Options) {
		options.ReadOnly = true
		if tweak2 != nil {
			tweak2(options)
		}
	}
	return o.open(t, dir)
}

// content is that of a closed store, as its owner reads it without writing.
func (o owner) content(t failer, dir string) string {
	t.Helper()
	d := o.openReadOnly(t, dir)
	defer d.close()
	return d.content(nil)
}

// content is a digest of the listing, which for a large store is dear to hold.
func (d db) content(snapshot io.Closer) string {
	digest := sha256.New()
	d.list(digest, snapshot)
	return hex.EncodeToString(digest.Sum(nil))
}

// listing is the format, and all keys and values in hex.
func (d db) listing() string {
	var text strings.Builder
	d.list(&text, nil)
	return text.String()
}

// list reads the database, or the given snapshot of it.
func (d db) list(text io.Writer, snapshot io.Closer) {
	d.do(func(p *v1.DB) error {
		options := &v1.IterOptions{}
		reader := v1.Reader(p)
		if p.FormatMajorVersion() >= v1.FormatRangeKeys {
			options.KeyTypes = v1.IterKeyTypePointsAndRanges
		}
		if snapshot != nil {
			reader = snapshot.(v1.Reader)
		}
		iter, err := reader.NewIter(options)
		testutil.Must(d.t, err)
		list(text, uint64(p.FormatMajorVersion()), iter)
		return iter.Close()
	}, func(p *v2.DB) error {
		reader := v2.Reader(p)
		if snapshot != nil {
			reader = snapshot.(v2.Reader)
		}
		iter, err := reader.NewIter(&v2.IterOptions{KeyTypes: v2.IterKeyTypePointsAndRanges})
		testutil.Must(d.t, err)
		list(text, uint64(p.FormatMajorVersion()), iter)
		return iter.Close()
	})
}

func list[R any](text io.Writer, format uint64, iter interface {
	First() bool
	Next() bool
	Key() []byte
	Value() []byte
	HasPointAndRange() (bool, bool)
	RangeBounds() ([]byte, []byte)
	RangeKeys() []R
},
) {
	fmt.Fprintln(text, "format", format)
	for valid := iter.First(); valid; valid = iter.Next() {
		hasPoint, hasRange := iter.HasPointAndRange()
		if hasPoint {
			fmt.Fprintf(text, "%x=%x\n", iter.Key(), iter.Value())
		}
		if hasRange {
			start, end := iter.RangeBounds()
			fmt.Fprintf(text, "%x-%x %v\n", start, end, iter.RangeKeys())
		}
	}
}

// compact runs a job that must succeed, keep the content and the OPTIONS text,
// report true sizes, and leave a store that its owner can write to.
func (o owner) compact(t failer, dir string, req store.Request) store.Result {
	t.Helper()
	content := o.content(t, dir)
	options := optionsText(t, dir)
	size := sizeOf(t, dir, "*")
	result, err := o.closed(dir).Compact(context.Background(), req)
	testutil.Must(t, err)
	if after := sizeOf(t, dir, "*"); o.walDir == "" && (result.Before != size || result.After-result.Linked != after) {
		t.Fatalf("reported %d to %d bytes, want %d to %d", result.Before, result.After, size, after)
	}
	if got := optionsText(t, dir); got != options && req.Mode != store.Migrate {
		t.Fatalf("OPTIONS became\n%s", got)
	}
	if o.content(t, dir) != content {
		t.Fatalf("the content or the format changed")
	}
	return result
}

func glob(t failer, dir, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	testutil.Must(t, err)
	return paths
}

func optionsText(t failer, dir string) string {
	text, err := os.ReadFile(slices.Max(glob(t, dir, "OPTIONS-*")))
	testutil.Must(t, err)
	return string(text)
}

func sizeOf(t failer, dir, pattern string) (size int64) {
	for _, path := range glob(t, dir, pattern) {
		info, err := os.Stat(path)
		testutil.Must(t, err)
		size += info.Size()
	}
	return size
}

// refuses wants Compact to fail with a code and words, and to change no byte.
func refuses(t *testing.T, s closedStore, dir string, code store.Code, words string) {
	t.Helper()
	before := disktest.Fingerprint(t, dir)
	_, err := s.Compact(t.Context(), store.Request{})
	if store.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %q (%v), want %q with %q", store.CodeOf(err), err, code, words)
	}
	if disktest.Fingerprint(t, dir) != before {
		t.Error("the refusal changed the directory")
	}
}
