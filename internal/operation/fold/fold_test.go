package fold

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/internal/operation/record"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

var start = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func newState(req messages.CompactRequest, entries []plan.Entry) State {
	return State{
		Record: messages.Operation{
			ID: "op", CompactRequest: req, State: messages.Pending, Created: start, Deadline: start.Add(time.Hour),
			Buckets: messages.Counts{Total: len(entries), Pending: len(entries)}, Fold: messages.Fold{Epoch: 1},
		},
		Plan: &plan.Plan{Entries: entries}, Outcomes: make(plan.Outcomes, len(entries)),
	}
}

// TestTranscripts reads testdata/*. "plan" lists each bucket as executor or
// executor/group. "fold" takes lines of "kind [bucket [key=number]...]".
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var state State
		var now time.Time
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "plan" {
				req := messages.CompactRequest{KeepGoing: d.HasArg("keep-going")}
				d.MaybeScanArgs(t, "parallel", &req.Parallel)
				var entries []plan.Entry
				for i, field := range strings.Fields(d.Input) {
					executor, group, _ := strings.Cut(field, "/")
					entries = append(entries, plan.Entry{
						Executor: executor,
						Group:    group,
						Bucket:   messages.Bucket{Database: "d", Table: "t", Name: fmt.Sprint(i)},
					})
				}
				state = newState(req, entries)
				now = start
				return describe(state.Record, nil)
			}
			var minutes int
			d.MaybeScanArgs(t, "after-minutes", &minutes)
			now = now.Add(time.Duration(minutes) * time.Minute)
			in := Input{Now: now, CaughtUp: !d.HasArg("behind"), Grace: time.Minute}
			for line := range strings.Lines(d.Input) {
				in.Entries = append(in.Entries, Entry{Sequence: state.Record.Fold.Sequence + uint64(len(in.Entries)) + 1, Event: parse(t, state, line)})
			}
			var notices []execmsg.Notice
			state, notices = Fold(state, in)
			return describe(state.Record, notices)
		})
	})
}

// parse converts a line of a transcript to an event.
func parse(t *testing.T, state State, line string) messages.Event {
	fields := strings.Fields(line)
	values := map[string]int{"epoch": 1, "leader": 1, "claim": 1}
	for _, field := range fields[1:] {
		key, text, named := strings.Cut(field, "=")
		if !named {
			key = "bucket"
			text = field
		}
		var err error
		if values[key], err = strconv.Atoi(text); err != nil {
			t.Fatal(err)
		}
	}
	index := values["bucket"]
	return messages.Event{
		Kind:      messages.EventKind(fields[0]),
		Operation: "op",
		Epoch:     uint64(values["epoch"]),
		Fence:     uint64(values["leader"] + 1),
		Grant: messages.Grant{
			Index:       index,
			Executor:    state.Plan.Entries[index].Executor,
			LeaderEpoch: uint64(values["leader"]),
			Claim:       uint64(values["claim"]),
		},
		Result:  &store.Result{Before: 10},
		Error:   &messages.Error{Code: store.CodeLocked},
		Indexes: []int{index},
	}
}

// describe prints the notices and the record as a transcript shows them.
func describe(op messages.Operation, notices []execmsg.Notice) string {
	var out strings.Builder
	for _, n := range notices {
		fmt.Fprintln(&out, strings.TrimSuffix(fmt.Sprintf("%s %d: %s", n.Verdict, n.Grant.Index, n.Reason), ": "))
	}
	c := op.Buckets
	fmt.Fprintf(&out, "%s: pending=%d running=%d succeeded=%d failed=%d cancelled=%d before=%d",
		op.State, c.Pending, c.Running, c.Succeeded, c.Failed, c.Cancelled, op.Bytes.Before)
	for _, e := range op.Errors {
		fmt.Fprintf(&out, " error=%s", e.Code)
	}
	return out.String()
}

func TestAnyEventsKeepTheInvariants(t *testing.T) {
	kinds := []string{"claim", "claim", "claim", "success", "failure", "deferral", "release", "loss", "absence", "takeover", "pause", "resume", "cancel"}
	rapid.Check(t, func(rt *rapid.T) {
		var entries []plan.Entry
		for range 6 {
			entries = append(entries, plan.Entry{
				Executor: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(rt, "executor"), Group: rapid.SampledFrom([]string{"", "g"}).Draw(rt, "group"),
			})
		}
		state := newState(messages.CompactRequest{KeepGoing: rapid.Bool().Draw(rt, "keep going"), Parallel: 2}, entries)
		succeeded := map[int]bool{}
		for sequence := uint64(1); !state.Record.State.Terminal() && sequence < 60; sequence++ {
			event := parse(t, state, fmt.Sprintf("%s %d epoch=%d leader=%d", rapid.SampledFrom(kinds).Draw(rt, "kind"),
				rapid.IntRange(0, 5).Draw(rt, "bucket"), rapid.IntRange(1, 2).Draw(rt, "epoch"), rapid.IntRange(1, 2).Draw(rt, "leader")))
			if event.Kind == messages.EventSuccess {
				succeeded[event.Grant.Index] = true
			}
			in := Input{Entries: []Entry{{sequence, event}}, Now: start, CaughtUp: true, Grace: time.Minute}
			before := fmt.Sprintf("%v %v", state.Record, state.Outcomes)
			next, _ := Fold(state, in)
			if fmt.Sprintf("%v %v", state.Record, state.Outcomes) != before {
				rt.Fatalf("Fold changed its input to %v %v, want %s", state.Record, state.Outcomes, before)
			}
			if again, _ := Fold(next, in); fmt.Sprint(again.Record) != fmt.Sprint(next.Record) {
				rt.Fatalf("a repeated event changed the record to %+v, want %+v", again.Record, next.Record)
			}
			state = next
			op := state.Record
			c := state.Record.Buckets
			if c.Pending+c.Running+c.Succeeded+c.Failed+c.Cancelled != 6 || min(c.Pending, c.Failed) < 0 ||
				c.Succeeded != len(succeeded) || op.Bytes.Before != 10*int64(len(succeeded)) {
				rt.Fatalf("got %+v, want counts that sum to 6, with %d successes of 10 bytes each", op, len(succeeded))
			}
			if j := op.Jobs; len(j) > 2 || len(j) == 2 && (j[0].Executor == j[1].Executor || entries[j[0].Index].Group+entries[j[1].Index].Group == "gg") {
				rt.Fatalf("got jobs %+v, want at most two, with different executors and replica groups", j)
			}
		}
	})
}

func TestTheLargestRecordFitsAMessage(t *testing.T) {
	// A quotation mark is the printable character that JSON doubles.
	long := func(n, i int) string { return strings.Repeat(`"`, n-3) + fmt.Sprintf("%03d", i) }
	name := long(messages.MaxNameLength, 0)
	entries := make([]plan.Entry, messages.MaxBuckets)
	first := len(entries) - 4*messages.MaxParallel
	for i := range entries[first:] {
		entries[first+i] = plan.Entry{Executor: long(messages.MaxExecutorLength, i), Bucket: messages.Bucket{
			Database: name,
			Table:    name,
			Name:     name,
		}}
	}
	state := newState(messages.CompactRequest{
		Scope:     messages.Scope{Database: name, Table: name, Partition: name},
		Executor:  entries[first].Executor,
		KeepGoing: true,
	}, entries)
	in := Input{Now: start, CaughtUp: true}
	for i, last := range []messages.EventKind{messages.EventFailure, messages.EventDeferral, messages.EventLoss, messages.EventProgress} {
		for index := first + i*messages.MaxParallel; index < first+(i+1)*messages.MaxParallel; index++ {
			for _, kind := range []messages.EventKind{messages.EventClaim, last} {
				in.Entries = append(in.Entries, Entry{uint64(len(in.Entries) + 1), messages.Event{
					Kind:      kind,
					Operation: "op",
					Epoch:     1,
					Fence:     math.MaxInt64,
					Reason:    long(9000, 0),
					Grant: messages.Grant{
						Index:       index,
						Executor:    entries[index].Executor,
						LeaderEpoch: math.MaxInt64,
						Claim:       math.MaxInt32,
					},
					Error:    &messages.Error{Code: store.Code(long(9000, 0)), Message: long(9000, 0)},
					Progress: &store.Progress{Phase: store.Phase(long(9000, 0)), Waiting: long(9000, 0)},
				}})
			}
		}
	}
	state, _ = Fold(state, in)
	testutil.Value(record.Pack(Abandon(state.Record, store.CodeDamaged, start)))(t)
	packed, err := record.Pack(state.Record)
	if err != nil || len(packed.JSON) > messages.MaxMessageSize {
		t.Fatalf("got %d bytes and error %v, want at most %d bytes", len(packed.JSON), err, messages.MaxMessageSize)
	}
	var moved []messages.BucketStatus
	for _, delta := range packed.Deltas {
		moved = append(moved, delta...)
	}
	if len(packed.Record.Jobs) != messages.MaxParallel || len(packed.Deltas) < 2 || !reflect.DeepEqual(moved, state.Record.Recent) {
		t.Errorf("got %d grants, and %d results in %d deltas; want %d grants, and the same %d results in several deltas",
			len(packed.Record.Jobs), len(moved), len(packed.Deltas), messages.MaxParallel, len(state.Record.Recent))
	}
}
