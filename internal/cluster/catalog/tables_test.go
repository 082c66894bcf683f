package catalog_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/cluster/catalog"
	"github.com/tamp/tamp/internal/format/tableopts"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/row"
	"github.com/tamp/tamp/pkg/store"
)

// The values are those of zlib's crc32.
func TestKeysKeepTheirBuckets(t *testing.T) {
	for key, want := range map[string][3]int{
		"a":         {0, 907, 3651},
		"123456789": {2, 262, 2342},
		"order 17":  {1, 727, 1351},
		"größe":     {2, 153, 2441},
	} {
		if got := [3]int{catalog.IndexOf([]byte(key), 3), catalog.IndexOf([]byte(key), 1000), catalog.IndexOf([]byte(key), 4096)}; got != want {
			t.Errorf("%q is in %v, want %v", key, got, want)
		}
	}
}

func sameRow(a, b row.Row) bool {
	return a.Kind == b.Kind && bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value)
}

func TestABatchGivesBackItsRowsAndKeepsItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(0, 2000).Draw(t, "limit")
		field := rapid.SliceOfN(rapid.Byte(), 0, 300)
		var batch catalog.Batch
		var want []row.Row
		for range rapid.IntRange(0, 20).Draw(t, "rows") {
			r := row.Row{Kind: row.Kind(rapid.IntRange(0, 3).Draw(t, "kind")), Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
			if batch.Fits(r, limit) {
				batch = batch.Add(r)
				want = append(want, r)
			}
		}
		if got, err := batch.Rows(nil); err != nil || !slices.EqualFunc(got, want, sameRow) || len(want) > 1 && len(batch) > limit {
			t.Fatalf("%d bytes give %v, %v; want the added rows, within the limit", len(batch), got, err)
		}
	})
}

func TestOnlyALaterBatchStopsABucket(t *testing.T) {
	if got := (catalog.Batch{}).Add(row.Row{Kind: row.Delete, Key: []byte("k"), Value: []byte("12")}); string(got) != "tamp\x01\x03\x01k\x0212" {
		t.Errorf("the format has changed to %q, want the released format", got)
	}
	for message, want := range map[string]store.Code{
		"tamp\x02": store.CodeUnsupported, "\x08\x96\x01": store.CodeInvalid, "\x02": store.CodeInvalid, `{"key":"k"}`: store.CodeInvalid,
		"tamp": store.CodeInvalid, "tamp test": store.CodeInvalid, "tamp\x01\x00\x05k": store.CodeInvalid,
	} {
		if _, err := catalog.Batch(message).Rows(nil); !errors.Is(err, want) {
			t.Errorf("%q gives %v, want %s", message, err, want)
		}
	}
}

func FuzzBatch(f *testing.F) {
	f.Add([]byte(catalog.Batch{}.Add(row.Row{Key: []byte("k"), Value: []byte(`{"at":1, "b":[{}]}`)})))
	f.Add([]byte("tamp\x01\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	codec := codecOf(f, map[string]string{"sequence.field": "at"})
	f.Fuzz(func(t *testing.T, data []byte) {
		rows, _ := catalog.Batch(data).Rows(nil)
		var again catalog.Batch
		for _, r := range rows {
			again = again.Add(r)
			if stored, err := codec.ToTree(r); err == nil {
				wantBack(t, codec, stored.Value, r.Value)
			}
		}
		if got, err := again.Rows(nil); err != nil || !slices.EqualFunc(got, rows, sameRow) {
			t.Fatalf("got %v, %v, want %v", got, err, rows)
		}
	})
}

func codecOf(t testing.TB, options map[string]string) catalog.Codec {
	t.Helper()
	parsed := testutil.Value(tableopts.ParseHosted(options))(t)
	return catalog.NewCodec(&parsed.Options, nil)
}

// wantBack allows the text to have lost only its spaces.
func wantBack(t interface{ Fatalf(string, ...any) }, codec catalog.Codec, stored, given []byte) {
	back, err := codec.FromTree(nil, stored)
	var got, want bytes.Buffer
	if err := errors.Join(err, json.Compact(&got, back), json.Compact(&want, given)); err != nil || got.String() != want.String() || bytes.ContainsAny(back, "\r\n") {
		t.Fatalf("%s came back as %s, %v; want the same JSON on one line", given, back, err)
	}
}

func TestValuesComeBackAsTheyWereWritten(t *testing.T) {
	codecs := []catalog.Codec{
		codecOf(t, nil),
		codecOf(t, map[string]string{"sequence.field": "at"}),
		codecOf(t, map[string]string{"record-level.time-field": "at", "record-level.expire-time": "1 h"}),
	}
	space := rapid.SampledFrom([]string{"", " ", "\r\n\t"})
	name := rapid.SampledFrom([]string{`"a"`, `""`, `"\u0062"`, `"<é>\"\\"`, `"at"`})
	value := rapid.SampledFrom([]string{"1.50", "1e999", "-0", "12345678901234567890123", "null", "true", `"\ud800,}"`, `[ 1, {"at" : [ ]} ]`, "{}"})
	rapid.Check(t, func(t *rapid.T) {
		members := []string{`"at":1700000000`}
		for range rapid.IntRange(0, 20).Draw(t, "members") {
			next := name.Draw(t, "name")
			text := value.Draw(t, "value")
			if next == `"at"` {
				text = "5"
			}
			members = append(members, space.Draw(t, "space")+next+":"+space.Draw(t, "space")+text)
		}
		given := []byte(space.Draw(t, "space") + "{" + strings.Join(rapid.Permutation(members).Draw(t, "order"), ",") + "}")
		for _, codec := range codecs {
			stored := testutil.Value(codec.ToTree(row.Row{Key: []byte("k"), Value: given}))(t)
			wantBack(t, codec, stored.Value, given)
		}
	})
}

func TestAValueTooDeepForAChangelogLineIsRefused(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	for value, want := range map[string]store.Code{
		nested(512): "", nested(513): store.CodeInvalid, nested(10_000): store.CodeInvalid,
		`"\"` + nested(600) + `"`: "", `["\\",` + nested(600) + "]": store.CodeInvalid, "[" + strings.Repeat("{},", 600) + "1]": "",
	} {
		if _, err := codecOf(t, nil).ToTree(row.Row{Key: []byte("k"), Value: []byte(value)}); store.CodeOf(err) != want {
			t.Errorf("%.20s of %d bytes gives %v, want the code %q", value, len(value), err, want)
		}
	}
}

func TestPlacingSettlesEvenlyWithFewMoves(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"})
	rapid.Check(t, func(t *rapid.T) {
		heads := make([]catalog.Head, rapid.IntRange(0, 60).Draw(t, "buckets"))
		for i := range heads {
			heads[i].Bucket = catalog.Bucket{Table: messages.TableID(fmt.Sprint(rapid.IntRange(0, 2).Draw(t, "table"))), Index: i}
		}
		for range 4 {
			hosts := rapid.MapOfN(names, rapid.Uint64Range(1, 2), 1, 5).Draw(t, "hosts")
			for round := 0; placeOnce(t, heads, hosts); round++ {
				if round > len(heads) {
					t.Fatal("it does not settle, want at most one round for each bucket")
				}
			}
			load := map[string]int{}
			for host := range hosts {
				load[host] = 0
			}
			for _, head := range heads {
				load[head.Leader]++
			}
			if counts := slices.Collect(maps.Values(load)); slices.Max(counts)-slices.Min(counts) > 1 {
				t.Fatalf("the load is %v, want counts that differ by at most 1", load)
			}
		}
		if changed := catalog.Place(heads, nil, catalog.Stores{}.Reads); changed != nil {
			t.Fatalf("without hosts it changes %v, want no change", changed)
		}
	})
}

func placeOnce(t *rapid.T, heads []catalog.Head, hosts map[string]uint64) (again bool) {
	changed := catalog.Place(heads, hosts, catalog.Stores{}.Reads)
	moves := 0
	for _, next := range changed {
		old := &heads[next.Bucket.Index]
		if next.Epoch != old.Epoch+1 || next.Assigned != next.Epoch {
			t.Fatalf("%+v became %+v, want the next epoch as both Epoch and Assigned", *old, next)
		}
		if hosts[old.Leader] != 0 && old.Leader != next.Leader {
			moves++
		}
		*old = next
	}
	if moves > 8 || slices.ContainsFunc(heads, func(h catalog.Head) bool { return h.Lease == 0 || h.Lease != hosts[h.Leader] }) {
		t.Fatalf("%d moves give %+v, want at most 8 moves and every leader up", moves, heads)
	}
	return len(changed) > 0
}
