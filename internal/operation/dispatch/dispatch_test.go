package dispatch

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// fixture is a board with a clock. Its plan lists each bucket as executor or executor/group, and
// every executor is up under leader epoch 1.
type fixture struct {
	*testing.T
	*Board
	op       messages.Operation
	outcomes plan.Outcomes
	holders  map[string]Lease
	now      time.Time
}

func newFixture(t *testing.T, parallel int, buckets string) *fixture {
	p := &plan.Plan{}
	f := &fixture{T: t, holders: map[string]Lease{}, now: time.Unix(1e9, 0)}
	for field := range strings.FieldsSeq(buckets) {
		executor, group, _ := strings.Cut(field, "/")
		p.Entries = append(p.Entries, plan.Entry{Executor: executor, Group: group})
		f.holders[executor] = Lease{Epoch: 1}
	}
	f.op = messages.Operation{
		ID:             "op",
		State:          messages.Running,
		CompactRequest: messages.CompactRequest{Parallel: parallel},
	}
	f.Board = NewBoard(p, 1, 5*time.Minute)
	f.outcomes = make(plan.Outcomes, len(p.Entries))
	return f.after(0)
}

// after advances the clock, and lets the board observe the record and the leases.
func (f *fixture) after(d time.Duration) *fixture {
	f.now = f.now.Add(d)
	f.Observe(f.op, f.outcomes, f.holders, f.now)
	return f
}

// overhear gives the board an executor's event for the bucket at index.
func (f *fixture) overhear(kind messages.EventKind, index int) *fixture {
	grant := messages.Grant{Index: index, Executor: f.plan.Entries[index].Executor, LeaderEpoch: 1, Claim: 1}
	f.Overhear(messages.Event{Kind: kind, Operation: "op", Grant: grant}, f.now)
	return f
}

// wants checks what the planner would now send and publish.
func (f *fixture) wants(want string) {
	f.Helper()
	var got []string
	for _, order := range f.Orders(f.now) {
		got = append(got, fmt.Sprint(order.Executor, order.Work.Index, map[bool]string{true: "-last"}[order.Work.Last]))
	}
	for _, e := range f.Findings(f.now) {
		got = append(got, fmt.Sprintf("%s(%s,fence=%d,%v)", e.Kind, e.Grant.Executor, e.Fence, e.Indexes))
	}
	if strings.Join(got, " ") != want {
		f.Errorf("got %q, want %q", got, want)
	}
}

func TestLostWorkIsSentAgainAndGrantedWorkIsNot(t *testing.T) {
	f := newFixture(t, 0, "a a b")
	f.wants("a0 b2")
	f.op.Jobs = []messages.Job{{Grant: messages.Grant{Index: 0, Executor: "a", LeaderEpoch: 1, Claim: 1}}}
	f.after(time.Second).wants("")
	f.after(time.Second).wants("b2")
	f.overhear(messages.EventSuccess, 0).wants("a1")
}

func TestASuccessThatTheRecordNeverShowsIsSentAgain(t *testing.T) {
	f := newFixture(t, 0, "a")
	f.wants("a0")
	f.overhear(messages.EventSuccess, 0).after(5 * time.Second).wants("")
	f.after(6 * time.Second).wants("a0")
}

func TestParallelFollowsThePlansOrder(t *testing.T) {
	f := newFixture(t, 1, "b a b")
	f.wants("b0")
	f.overhear(messages.EventSuccess, 0).wants("a1")
	f.overhear(messages.EventFailure, 1).wants("b2")
}

func TestADeferredLeaderWaitsAndThenGoesLast(t *testing.T) {
	f := newFixture(t, 0, "a/g b/g a")
	f.wants("a0")
	f.overhear(messages.EventDeferral, 0).wants("b1 a2")
	f.overhear(messages.EventSuccess, 2).wants("")
	f.overhear(messages.EventSuccess, 1).wants("a0-last")
}

func TestGrantsThatNobodyWorksOnAreFoundLost(t *testing.T) {
	f := newFixture(t, 0, "a a")
	f.op.Jobs = []messages.Job{{Grant: messages.Grant{Executor: "a", LeaderEpoch: 1, Claim: 3}}}
	f.holders["a"] = Lease{Epoch: 1, Ended: 2}
	f.after(time.Hour).wants("")
	f.holders["a"] = Lease{Epoch: 1, Ended: 3}
	f.after(0).wants("loss(a,fence=1,[])")
	f.holders["a"] = Lease{Epoch: 9}
	f.after(0).wants("loss(a,fence=2,[])")

	f.op.Jobs = nil
	f.op.KeepGoing = true
	delete(f.holders, "a")
	f.after(0).wants("absence(a,fence=0,[])")
	f.after(5 * time.Minute).wants("absence(a,fence=0,[0 1])")
}

func TestFindingsThatNoTrackerFoldsBecomeRare(t *testing.T) {
	f := newFixture(t, 0, "a")
	delete(f.holders, "a")
	var published uint64
	for range 24 * 60 * 60 {
		for range f.after(time.Second).Findings(f.now) {
			published++
			f.Reported(published)
		}
	}
	if published != 16 {
		t.Errorf("%d findings in a day, want 16", published)
	}
	f.op.Fold.Sequence = published
	f.after(time.Second).wants("absence(a,fence=0,[0])")
}

func TestAStuckExecutorTakesNoRoomAndItsNoteIsTakenBack(t *testing.T) {
	f := newFixture(t, 1, "a b")
	f.wants("a0")
	f.holders["a"] = Lease{Epoch: 1, Stuck: true}
	f.after(0).wants("b1 absence(a,fence=0,[])")
	f.op.Waits = []messages.Wait{{Executor: "a", Reason: stuckReason}}
	f.overhear(messages.EventSuccess, 1).after(0).wants("")
	f.holders["a"] = Lease{Epoch: 1}
	f.after(0).wants("a0 absence(a,fence=0,[])")
}

func TestAForgottenExecutorFailsOnlyBucketsThatCannotMove(t *testing.T) {
	f := newFixture(t, 0, "a a")
	f.plan.Entries[0].Hosted = "table"
	f.op.KeepGoing = true
	delete(f.holders, "a")
	f.after(0).Forget(f.Down())
	f.wants("absence(a,fence=0,[1])")
}
