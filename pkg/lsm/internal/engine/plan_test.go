package engine

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/tamp/tamp/pkg/store"
)

func table(level int, start, end string) Table {
	return Table{Level: level, Span: Span{[]byte(start), []byte(end)}, Size: 10, Entries: 100, RawSize: 1000}
}

func TestPlans(t *testing.T) {
	dirty, rangeEnd := table(6, "x", "y"), table(5, "k", "m")
	dirty.Pinned, rangeEnd.EndExcluded = 5, true
	tables := []Table{table(6, "a", "b"), table(6, "c", "d"), table(6, "e", "f"), table(0, "b", "e"), rangeEnd, table(6, "m", "n"), dirty}
	for _, c := range []struct {
		mode store.Mode
		room int64
		want string
	}{
		{store.Reclaim, 1000, "[a-f:40 x-y:10]"},
		{store.Reclaim, 80, "[a-b:20 b-f:20 x-y:10]"},
		{store.Optimize, 1000, "[a-m:50 x-y:10]"},
	} {
		p := Planner{Compare: bytes.Compare, Mode: c.mode, Room: c.room}
		var got []string
		for _, step := range append(p.Merges(tables), p.Rewrites(tables)...) {
			got = append(got, fmt.Sprintf("%s-%s:%d", step.Start, step.End, step.Bytes))
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s in %d bytes: got %v, want %s", c.mode, c.room, got, c.want)
		}
	}
	if got := (Planner{Compare: bytes.Compare}).Reach(tables, Span{[]byte("c"), []byte("c")}); got != 40 {
		t.Errorf("a wide table draws in %d bytes, want 40", got)
	}
}

func TestOptimizeCoversEveryUpperKeyWithinTheRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tables := rapid.SliceOf(rapid.Custom(func(t *rapid.T) Table {
			start := rapid.ByteRange(0, 100).Draw(t, "start")
			end := start + rapid.ByteRange(0, 20).Draw(t, "width")
			return Table{Level: rapid.IntRange(0, Bottom).Draw(t, "level"), Span: Span{[]byte{start}, []byte{end}}, Size: 10}
		})).Draw(t, "tables")
		p := Planner{Compare: bytes.Compare, Mode: store.Optimize, Room: rapid.Int64Range(40, 400).Draw(t, "room")}
		steps := p.Merges(tables)
		for _, table := range tables {
			for key := table.Start[0]; table.Level != Bottom && key <= table.End[0]; key++ {
				if !slices.ContainsFunc(steps, func(s Step) bool { return s.Start[0] <= key && key <= s.End[0] }) {
					t.Fatalf("no step covers key %d: %v", key, steps)
				}
			}
		}
		for _, step := range steps {
			if step.Bytes > p.Room/4 || step.Start[0] > step.End[0] {
				t.Fatalf("step %v", step)
			}
		}
	})
}
