package dispatch

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/operation/plan"
	"github.com/tamp/tamp/pkg/messages"
)

// scene is a board with a clock. Its plan lists each bucket as executor or
// executor/group, and every executor is up under leader epoch 1.
type scene struct {
	*testing.T
	*Board
	op       messages.Operation
	outcomes plan.Outcomes
	holders  map[string]Lease
	now      time.Time
}

func newScene(t *testing.T, parallel int, buckets string) *scene {
	p := &plan.Plan{}
	s := &scene{T: t, holders: map[string]Lease{}, now: time.Unix(1e9, 0)}
	for field := range strings.FieldsSeq(buckets) {
		executor, group, _ := strings.Cut(field, "/")
		p.Entries, s.holders[executor] = append(p.Entries, plan.Entry{Executor: executor, Group: group}), Lease{Epoch: 1}
	}
	s.op = messages.Operation{ID: "op", State: messages.Running, CompactRequest: messages.CompactRequest{Parallel: parallel}}
	s.Board, s.outcomes = NewBoard(p, 1, 5*time.Minute), make(plan.Outcomes, len(p.Entries))
	return s.after(0)
}

func (s *scene) after(d time.Duration) *scene {
	s.now = s.now.Add(d)
	s.Observe(s.op, s.outcomes, s.holders, s.now)
	return s
}

func (s *scene) hear(kind messages.EventKind, index int) *scene {
	grant := messages.Grant{Index: index, Executor: s.plan.Entries[index].Executor, LeaderEpoch: 1, Claim: 1}
	s.Overhear(messages.Event{Kind: kind, Operation: "op", Grant: grant}, s.now)
	return s
}

// wants checks what the planner would now send and publish.
func (s *scene) wants(want string) {
	s.Helper()
	var got []string
	for _, order := range s.Orders(s.now) {
		got = append(got, fmt.Sprint(order.Executor, order.Work.Index, map[bool]string{true: "-last"}[order.Work.Last]))
	}
	for _, e := range s.Findings(s.now) {
		got = append(got, fmt.Sprintf("%s(%s,fence=%d,%v)", e.Kind, e.Grant.Executor, e.Fence, e.Indexes))
	}
	if strings.Join(got, " ") != want {
		s.Errorf("got %q, want %q", got, want)
	}
}

func TestLostWorkIsSentAgainAndGrantedWorkIsNot(t *testing.T) {
	s := newScene(t, 0, "a a b")
	s.wants("a0 b2")
	s.op.Jobs = []messages.Job{{Grant: messages.Grant{Index: 0, Executor: "a", LeaderEpoch: 1, Claim: 1}}}
	s.after(time.Second).wants("")
	s.after(time.Second).wants("b2")
	s.hear(messages.EventSuccess, 0).wants("a1")
}

func TestASuccessThatWasOnlyOverheardIsNotBelievedForEver(t *testing.T) {
	s := newScene(t, 0, "a")
	s.wants("a0")
	s.hear(messages.EventSuccess, 0).after(5 * time.Second).wants("")
	s.after(6 * time.Second).wants("a0")
}

func TestParallelFollowsThePlansOrder(t *testing.T) {
	s := newScene(t, 1, "b a b")
	s.wants("b0")
	s.hear(messages.EventSuccess, 0).wants("a1")
	s.hear(messages.EventFailure, 1).wants("b2")
}

func TestADeferredLeaderRestsAndThenGoesLast(t *testing.T) {
	s := newScene(t, 0, "a/g b/g a")
	s.wants("a0")
	s.hear(messages.EventDeferral, 0).wants("b1 a2")
	s.hear(messages.EventSuccess, 2).wants("")
	s.hear(messages.EventSuccess, 1).wants("a0-last")
}

func TestGrantsThatNobodyWorksOnAreFoundLost(t *testing.T) {
	s := newScene(t, 0, "a a")
	s.op.Jobs = []messages.Job{{Grant: messages.Grant{Executor: "a", LeaderEpoch: 1, Claim: 3}}}
	s.holders["a"] = Lease{Epoch: 1, Ended: 2}
	s.after(time.Hour).wants("")
	s.holders["a"] = Lease{Epoch: 1, Ended: 3}
	s.after(0).wants("loss(a,fence=1,[])")
	s.holders["a"] = Lease{Epoch: 9}
	s.after(0).wants("loss(a,fence=2,[])")

	s.op.Jobs, s.op.KeepGoing = nil, true
	delete(s.holders, "a")
	s.after(0).wants("absence(a,fence=0,[])")
	s.after(5 * time.Minute).wants("absence(a,fence=0,[0 1])")
}

func TestFindingsThatNoTrackerTakesInBecomeRare(t *testing.T) {
	s := newScene(t, 0, "a")
	delete(s.holders, "a")
	var published uint64
	for range 24 * 60 * 60 {
		for range s.after(time.Second).Findings(s.now) {
			published++
			s.Reported(published)
		}
	}
	if published != 16 {
		t.Errorf("%d findings in a day, want 16", published)
	}
	s.op.Fold.Sequence = published
	s.after(time.Second).wants("absence(a,fence=0,[0])")
}

func TestAStuckExecutorTakesNoRoomAndItsNoteIsTakenBack(t *testing.T) {
	s := newScene(t, 1, "a b")
	s.wants("a0")
	s.holders["a"] = Lease{Epoch: 1, Stuck: true}
	s.after(0).wants("b1 absence(a,fence=0,[])")
	s.op.Waits = []messages.Wait{{Executor: "a", Reason: stuckReason}}
	s.hear(messages.EventSuccess, 1).after(0).wants("")
	s.holders["a"] = Lease{Epoch: 1}
	s.after(0).wants("a0 absence(a,fence=0,[])")
}

func TestAForgottenExecutorFailsOnlyBucketsThatCannotMove(t *testing.T) {
	s := newScene(t, 0, "a a")
	s.plan.Entries[0].Hosted, s.op.KeepGoing = "table", true
	delete(s.holders, "a")
	s.after(0).Forget(s.Down())
	s.wants("absence(a,fence=0,[1])")
}
