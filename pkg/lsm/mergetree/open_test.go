package mergetree_test

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/lsm/mergetree"
	"github.com/tamp/tamp/pkg/store"
)

func withChecksum(body []byte) []byte {
	return binary.BigEndian.AppendUint32(body[:len(body):len(body)], crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
}

func TestBadOptionsAreRefusedWithTheReason(t *testing.T) {
	r := &rig{t: t}
	for options, words := range map[string]string{
		"num-levels=1": "from 2",
		"merge-engine=first-row changelog-producer=full-compaction":        "only a lookup",
		"merge-engine=first-row changelog-producer=input":                  "only a lookup",
		"merge-engine=first-row deletion-vectors.enabled=true":             "never replaces",
		"merge-engine=first-row sequence.field=s":                          "arrives first",
		"deletion-vectors.enabled=true changelog-producer=full-compaction": "hides the old rows",
		"changelog-producer=lookup full-compaction.delta-commits=2":        "needs no full",
		"record-level.expire-time=1d":                                      "needs record-level.time-field",
		"record-level.expire-time=3600 record-level.time-field=t":          "with its unit",
		"sequence.field=a,a":                                                      "each field once",
		"fields.n.aggregate-function=sum":                                         "need a merge-engine",
		aggregation + "fields.n.aggregate-functor=sum":                            "the nearest is fields.n.aggregate-function",
		aggregation + function("count"):                                           "use one of",
		aggregation + "fields.g.sequence-group=a":                                 "needs merge-engine partial-update",
		aggregation + "record-level.expire-time=1d record-level.time-field=t":     "when compaction runs",
		aggregation + function("listagg") + "sequence.field=s":                    "keep every row",
		aggregation + function("product") + "sequence.field=s":                    "fields.a.ignore-retract",
		aggregation + function("sum") + "sequence.field=a":                        "is the sequence.field",
		aggregation + function("sum") + "fields.a.b.aggregate-function=sum":       "a field inside it",
		aggregation + "aggregation.remove-record-on-delete=true sequence.field=s": "a late delete",
		group + "sequence.field=s":                                                "both order the rows",
		group + "fields.g,h.sequence-group=b":                                     "in a sequence group already",
		"compaction.offpeak.start.hour=2":                                         "off-peak hours",
		"num-level=3":                                                             "the nearest is num-levels",
		"target-file-size=lots":                                                   "128 MB",
		"write-only=yes":                                                          "true or false",
	} {
		path := filepath.Join(t.TempDir(), "new")
		_, err := mergetree.Open(path, mergetree.Config{Options: optionsOf(options)})
		r.wantError(err, store.CodeInvalid, words)
		if os.Remove(path) == nil {
			t.Errorf("%s: the directory was made, want nothing on disk", options)
		}
	}
}

func TestOptionsAreKeptAndThoseOfMeaningFixed(t *testing.T) {
	r := newRig(t, "Sequence.Field=S lookup-compact=GENTLE")
	r.flush(put("k", doc(2)))
	r.commit(1)
	r.config.Options = nil
	r.reopen()
	r.flush(put("k", doc(1)))
	r.want("the table", r.content(), content{"k": doc(2)})
	testutil.Must(r.t, r.Close())
	r.config.Options = optionsOf("num-levels=3")
	_, err := mergetree.Open(dir, r.config)
	r.wantError(err, store.CodeInvalid, "sequence.field cannot change")
}

// onDisk makes a closed tree, and gives it with the name of its one table file.
func onDisk(t *testing.T) (r *rig, path, file string) {
	r = &rig{t: t}
	path = t.TempDir()
	tree, err := mergetree.Open(path, mergetree.Config{})
	testutil.Must(r.t, err)
	_, err = mergetree.Open(path, mergetree.Config{})
	r.wantError(err, store.CodeLocked, "open already")
	testutil.Must(r.t, tree.Writer().Write(ctx, span(0, 1000, 0)...))
	s, err := tree.Writer().Commit(ctx, 1)
	testutil.Must(r.t, err)
	testutil.Must(r.t, tree.Close())
	return r, path, s.Files()[0].Name
}

func TestDamageIsAnErrorAndNeverAnEmptyTable(t *testing.T) {
	flip := func(name string) error {
		data, _ := os.ReadFile(name)
		data[len(data)/2] ^= 1
		return os.WriteFile(name, data, 0o600)
	}
	newer, _ := codec.Seal(3, "anything")
	for _, c := range []struct {
		file   string
		damage func(string) error
		code   store.Code
		words  string
	}{
		{"SNAPSHOT", os.Remove, store.CodeDamaged, "no SNAPSHOT"},
		{"SNAPSHOT", flip, store.CodeDamaged, "checksum"},
		{"SNAPSHOT", func(name string) error { return os.WriteFile(name, withChecksum(newer), 0o600) }, store.CodeUnsupported, "upgrade tamp"},
		{"SNAPSHOT", func(name string) error { return os.Rename(name, name+".txt") }, store.CodeUnsupported, "no merge tree"},
		{"", os.Remove, store.CodeDamaged, "is missing"},
		{"", func(name string) error { return os.Truncate(name, 100) }, store.CodeDamaged, "has 100 bytes"},
		{"", flip, store.CodeDamaged, "is damaged"},
	} {
		r, path, table := onDisk(t)
		if c.file == "" {
			c.file = table
		}
		testutil.Must(r.t, c.damage(filepath.Join(path, c.file)))
		before, _ := os.ReadDir(path)
		tree, err := mergetree.Open(path, mergetree.Config{})
		if err == nil {
			err = endOf(tree.Scan(ctx, nil, nil))
			testutil.Must(r.t, tree.Close())
		}
		r.wantError(err, c.code, c.words)
		if after, _ := os.ReadDir(path); len(after) != len(before) {
			t.Errorf("%s: the files went from %v to %v, want no change", c.words, before, after)
		}
	}
}

func TestACommitIsABackupThatOutlivesCompactionAndClose(t *testing.T) {
	r := newRig(t, "deletion-vectors.enabled=true")
	r.flush(span(0, 1000, 0)...)
	testutil.Must(r.t, r.WriteAt(ctx, 42, del("key000007")))
	r.commit(5)
	want := r.content()
	c := r.committed()
	r.flush(span(0, 1000, 1)...)
	if result := r.run(store.Request{Mode: store.Optimize}); result.Pinned == 0 {
		t.Errorf("got %+v, want pinned bytes", result)
	}
	testutil.Must(r.t, r.Close())
	r.want("the view", r.collect(c.Scan(ctx, nil, nil)), want)

	path := t.TempDir()
	for _, f := range c.Snapshot.Files() {
		file, err := c.Open(f.Name)
		testutil.Must(r.t, err)
		data, err := io.ReadAll(file)
		testutil.Must(r.t, err)
		if binary.BigEndian.Uint32(withChecksum(data)[len(data):]) != f.Checksum {
			t.Errorf("%+v has another checksum, want the CRC-32C of its content", f)
		}
		testutil.Must(r.t, file.Close())
		testutil.Must(r.t, os.WriteFile(filepath.Join(path, f.Name), data, 0o600))
	}
	c.Close()
	_, _, err := c.Get([]byte("k"))
	r.wantError(err, store.CodeClosed, "closed")
	encoded, err := c.Snapshot.MarshalBinary()
	testutil.Must(r.t, err)
	var s mergetree.Snapshot
	testutil.Must(r.t, s.UnmarshalBinary(encoded))
	r.Tree, err = mergetree.Restore(path, s, mergetree.Config{})
	testutil.Must(r.t, err)
	r.want("the copy", r.content(), want)
	if s.ID() != 5 || s.Position() != 42 {
		t.Errorf("got commit %d at position %d, want 5 at 42", s.ID(), s.Position())
	}
	testutil.Must(r.t, r.Close())
}
