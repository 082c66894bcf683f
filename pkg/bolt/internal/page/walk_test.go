package page

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/bolttest"
	"github.com/tamp/tamp/pkg/store"
)

const testPageSize = 1024

// sample is a small file with a branch, an inline bucket and free pages.
func sample(t testing.TB) (raw []byte, branch int) {
	path := filepath.Join(t.TempDir(), "store.db")
	bolttest.Update(t, path, bbolt.Options{PageSize: testPageSize}, bolttest.Fill(0, 40, 30, 0.5), func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucket([]byte("a"))
		if err != nil {
			return err
		}
		return b.Put([]byte("k"), []byte("v"))
	})
	raw, err := os.ReadFile(path)
	testutil.Must(t, err)
	bolttest.View(t, path, func(tx *bbolt.Tx) { raw, branch = raw[:tx.Size()], int(tx.Bucket([]byte("data")).Root()) })
	return raw, branch
}

func parse(raw []byte) error {
	meta, err := ReadMeta(bytes.NewReader(raw), int64(len(raw)))
	if err != nil {
		return err
	}
	tree := Tree{Meta: meta, data: raw[:meta.Size():meta.Size()]}
	used, err := tree.Walk(context.Background(), Discard{}, nil)
	if err != nil {
		return err
	}
	return tree.CheckFreelist(used)
}

func TestDamageIsNamed(t *testing.T) {
	sound, branchID := sample(t)
	testutil.Must(t, parse(sound))
	meta, err := ReadMeta(bytes.NewReader(sound), int64(len(sound)))
	testutil.Must(t, err)
	branch, root, freelist := branchID*testPageSize, int(meta.Root)*testPageSize, int(meta.Freelist)*testPageSize
	firstChild := order.Uint64(sound[branch+24:])
	leaf := int(firstChild) * testPageSize
	find := func(from int, text []byte) int { return from + bytes.Index(sound[from:], text) }
	u16 := func(v uint16) []byte { return order.AppendUint16(nil, v) }
	u32 := func(v uint32) []byte { return order.AppendUint32(nil, v) }
	u64 := func(v uint64) []byte { return order.AppendUint64(nil, v) }

	for name, c := range map[string]struct {
		offset int
		patch  []byte
		want   string
	}{
		"cycle":               {branch + 24, u64(uint64(branchID)), "reached twice"},
		"shared child":        {branch + 40, u64(firstChild), "reached twice"},
		"child outside":       {branch + 24, u64(1 << 60), "outside"},
		"child is meta":       {branch + 24, u64(1), "outside"},
		"childless branch":    {branch + 10, u16(0), "neither"},
		"separator too high":  {find(branch, bolttest.Key(0)) + 12, []byte("1"), "out of order"},
		"separator too low":   {find(branch, bolttest.Key(0)) + 13, bolttest.Key(1), "out of order"},
		"duplicate key":       {find(leaf, bolttest.Key(1)), bolttest.Key(0), "out of order"},
		"endless overflow":    {leaf + 12, u32(1<<32 - 1), "past the last"},
		"huge count":          {leaf + 10, u16(1<<16 - 1), "too short"},
		"unknown flags":       {leaf + 16, u32(8), "unknown flags"},
		"huge value":          {leaf + 28, u32(1<<32 - 1), "position or length"},
		"shortened value":     {leaf + 28, u32(29), "position or length"},
		"headless bucket":     {root + 28, u32(3), "no header"},
		"leafless bucket":     {root + 28, u32(16), "no leaf"},
		"live page is free":   {freelist + 16, u64(firstChild), "freelist holds"},
		"overlong freelist":   {freelist + 10, u16(999), "longer than"},
		"freelist of no kind": {freelist + 8, u16(2), "not a freelist"},
	} {
		raw := bytes.Clone(sound)
		copy(raw[c.offset:], c.patch)
		if err := parse(raw); store.CodeOf(err) != store.CodeDamaged || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestNestingIsBounded(t *testing.T) {
	// Inline buckets, each the only element of the one before.
	const level = HeaderSize + ElementSize + 1 + BucketHeaderSize
	length := MaxDepth*level + HeaderSize
	meta := Meta{PageSize: testPageSize, Root: FirstData, Freelist: NoFreelist, Pages: FirstData + ID(length/testPageSize+1)}
	raw := make([]byte, 2*testPageSize, meta.Size())
	for i := range MaxDepth {
		raw = AppendHeader(raw, FirstData, Leaf, 1, int64(length/testPageSize))
		for _, field := range []int{BucketFlag, ElementSize, 1, length - (i+1)*level + BucketHeaderSize} {
			raw = order.AppendUint32(raw, uint32(field))
		}
		raw = append(append(raw, 'b'), make([]byte, BucketHeaderSize)...)
	}
	raw = AppendHeader(raw, 0, Leaf, 0, 0)[:meta.Size()]
	copy(raw, meta.Encode(0))
	copy(raw[testPageSize:], meta.Encode(1))
	if err := parse(raw); store.CodeOf(err) != store.CodeUnsupported || !strings.Contains(err.Error(), "nested") {
		t.Errorf("got %v", err)
	}
}

// wantHandled fails if only Guard's safety net caught the damage.
func wantHandled(t *testing.T, raw []byte) {
	t.Helper()
	err := parse(raw)
	if code := store.CodeOf(err); err != nil && (strings.Contains(err.Error(), "runtime error") || code != store.CodeDamaged && code != store.CodeUnsupported) {
		t.Fatal(err)
	}
}

func TestEverySpoiltByteIsHandled(t *testing.T) {
	raw, _ := sample(t)
	for i := range raw {
		for _, flip := range []byte{0x01, 0xFF} {
			raw[i] ^= flip
			wantHandled(t, raw)
			raw[i] ^= flip
		}
	}
}

func FuzzWalk(f *testing.F) {
	raw, _ := sample(f)
	f.Add(raw)
	f.Fuzz(wantHandled)
}
