package compactor

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/pebbledir"
	"github.com/tamp/tamp/pkg/store"
)

// TestPlanner runs the files in testdata. Pass -rewrite to update their expected output.
// The commands are:
//
//	define
//	(L0..L6 | log) (set | delete | delete-range)=(FIRST,LAST) [every=N] [pinned=N] [linked] [zstd]
//		Replaces the store, with one table to a line, oldest first. Table N has the
//		sequence number 10*N. A range delete excludes LAST.
//	cells
//		Prints how the keys are divided.
//	plan mode=MODE [min-garbage=PERCENT] [snapshot=SEQ] [no-force] [scan-fully]
//		Prints the cells with their garbage, and what the job would do.
//	steps [max-bytes=N] [max-live=N] [gap=N]
//		Prints the last plan's steps in order. With a gap, no step ends before the next starts.
func TestPlanner(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var db *modelDB
		var plan Plan
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var out strings.Builder
			switch d.Cmd {
			case "define":
				db = &modelDB{}
				for line := range strings.Lines(d.Input) {
					db.add(t, strings.TrimSpace(line))
				}
			case "cells":
				for _, cell := range Order(db.Compare).divide(db.tables) {
					fmt.Fprintf(&out, "%s-%s bottom=%t\n", cell.Start, cell.End, cell.bottom != nil)
				}
			case "plan":
				plan = runPlan(t, d, db, &out)
			case "steps":
				printSteps(t, d, plan, &out)
			default:
				d.Fatalf(t, "unknown command %q, want define, cells, plan or steps", d.Cmd)
			}
			return out.String()
		})
	})
}

func runPlan(t *testing.T, d *datadriven.TestData, db *modelDB, out *strings.Builder) Plan {
	var mode string
	var minPercent int
	d.ScanArgs(t, "mode", &mode)
	d.MaybeScanArgs(t, "min-garbage", &minPercent)
	req := testutil.Value(store.Request{Mode: store.Mode(mode), MinGarbage: float64(minPercent) / 100}.Normalize())(t)

	input := PlanInput{DB: db, Tables: db.tables, Goal: Goal{Mode: req.Mode}, Effort: EffortFor(req)}
	input.Unflushed = func(visit func(pebbledir.Write)) error {
		for _, write := range db.log {
			visit(write)
		}
		return nil
	}
	d.MaybeScanArgs(t, "snapshot", &input.Goal.Snapshot)
	if d.HasArg("no-force") {
		input.Goal.NoForce = "the test forbids it"
	}
	if d.HasArg("scan-fully") {
		input.Effort = ScanFully
	}
	if req.Mode == store.Migrate {
		input.Goal.Target = testutil.Value(NewTarget(db.Shape(), store.Layout{Compression: store.Snappy}))(t)
	}
	plan := testutil.Value(input.Plan(t.Context()))(t)

	for _, cell := range plan.Cells {
		fmt.Fprintf(out, "%s-%s size=%d dead=%d", cell.Start, cell.End, cell.Size, cell.Dead)
		if cell.Chosen {
			out.WriteString(" chosen")
		}
		for _, table := range cell.Force {
			fmt.Fprintf(out, " force=%d", table.ID)
		}
		out.WriteString("\n")
	}
	fmt.Fprintf(out, "freed=%d written=%d", plan.Freed, plan.Written())
	printIfSet := func(name string, value int64) {
		if value != 0 {
			fmt.Fprintf(out, " %s=%d", name, value)
		}
	}
	printIfSet("pinned", plan.Pinned)
	printIfSet("unreachable", plan.Unreachable)
	printIfSet("mismatched", int64(plan.Mismatched))
	printIfSet("linked", plan.Linked)
	printIfSet("linked-cost", plan.LinkedCost)
	if reason := plan.Skipped(req, Size(db.tables), 0); reason != "" {
		fmt.Fprintf(out, "\nskipped: %s", reason)
	}
	return plan
}

func printSteps(t *testing.T, d *datadriven.TestData, plan Plan, out *strings.Builder) {
	most := limit{bytes: math.MaxInt64, live: math.MaxInt64}
	d.MaybeScanArgs(t, "max-bytes", &most.bytes)
	d.MaybeScanArgs(t, "max-live", &most.live)
	var gap int64
	concurrent := d.MaybeScanArgs(t, "gap", &gap)
	var running []Step
	for q := newQueue(plan.Cells); ; {
		step, found := q.next(most, running, gap)
		if !found {
			return
		}
		q.take(step)
		if concurrent {
			running = append(running, step)
		}
		fmt.Fprintf(out, "%s-%s bytes=%d live=%d\n", step.Start, step.End, step.Bytes, step.Live)
	}
}

func TestEveryRunOfALargeStoreMustPayForItsNeighbours(t *testing.T) {
	const groups, tablesPerGroup, keysPerTable = 300, 3, 10
	// The first table of each group has the given number of keys deleted. One table above lies over the whole group.
	for deleted, wantChosen := range map[int]int{1: 0, 8: groups} {
		db := &modelDB{}
		for first := 0; first < groups*tablesPerGroup*keysPerTable; first += keysPerTable {
			db.add(t, fmt.Sprintf("L6 set=(%d,%d)", first, first+keysPerTable-1))
		}
		for group := range groups {
			first := group * tablesPerGroup * keysPerTable
			db.add(t, fmt.Sprintf("L5 delete=(%d,%d)", first, first+deleted-1))
			db.tables[len(db.tables)-1].End = modelKey(first + tablesPerGroup*keysPerTable - 1)
		}
		plan := testutil.Value(PlanInput{DB: db, Tables: db.tables, Goal: Goal{Mode: store.Reclaim}, Effort: PropertiesOnly}.Plan(t.Context()))(t)
		chosen := len(slices.DeleteFunc(plan.Cells, func(c Cell) bool { return !c.Chosen }))
		want := int64(wantChosen * (tablesPerGroup*keysPerTable - deleted) * 100)
		if written := plan.Written(); chosen != wantChosen || written < want*95/100 || written > want*105/100 {
			t.Errorf("with %d keys deleted, %d cells are chosen and %d bytes written; want %d and about %d", deleted, chosen, written, wantChosen, want)
		}
	}
}
