package messages

import (
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// Work asks an executor to claim a bucket. The message may be lost, repeated or out of date, so
// nothing starts until the record grants the claim. It is sent in services/planner/dispatch.go and
// received in services/executor/session.go.
type Work struct {
	Operation OperationID `json:"operation"`
	// Epoch is the coordinator epoch of the planner that sent it.
	Epoch       uint64 `json:"epoch"`
	LeaderEpoch uint64 `json:"leader_epoch"`
	Index       int    `json:"index"`
	Bucket      Bucket `json:"bucket"`
	// Hosted is set for a bucket of a hosted table.
	Hosted TableID `json:"hosted,omitempty"`

	Mode       store.Mode   `json:"mode"`
	Layout     store.Layout `json:"layout"`
	Verify     bool         `json:"verify,omitempty"`
	MinGarbage float64      `json:"min_garbage,omitempty"`
	Rate       int64        `json:"rate,omitempty"`
	// TimeLeft is the time until the deadline, so that no clocks need agree.
	TimeLeft time.Duration `json:"time_left"`

	// Group is the bucket's replica group, and Peers are the executors of its
	// members. Last is set when no other member is still to be compacted.
	Group string   `json:"group,omitempty"`
	Peers []string `json:"peers,omitempty"`
	Last  bool     `json:"last,omitempty"`
}

// EventKind is what an event reports.
type EventKind string

// These are the events that executors publish. A grant ends with one of the last four.
const (
	EventClaim    EventKind = "claim"
	EventProgress EventKind = "progress"
	EventSuccess  EventKind = "success"
	EventFailure  EventKind = "failure"
	EventDeferral EventKind = "deferral" // it cannot start yet, for Reason
	EventRelease  EventKind = "release"  // it was stopped, through no fault of the bucket
)

// These are the events that the leading planner publishes.
const (
	EventTakeover EventKind = "takeover" // it now dispatches, under Epoch
	EventLoss     EventKind = "loss"     // the grant's holder is gone
	EventAbsence  EventKind = "absence"  // the executor is down or stuck, which fails the buckets in Indexes
	EventCancel   EventKind = "cancel"
	EventPause    EventKind = "pause"
	EventResume   EventKind = "resume"
)

// Event is something that happened to an operation. Repeating one is harmless.
type Event struct {
	Kind      EventKind   `json:"kind"`
	Operation OperationID `json:"operation"`
	// Epoch is the coordinator epoch under which the sender acts.
	Epoch uint64 `json:"epoch"`
	// Grant is the claim concerned. An absence sets only its Executor.
	Grant Grant `json:"grant"`

	Progress *store.Progress `json:"progress,omitempty"`
	Result   *store.Result   `json:"result,omitempty"`
	Error    *Error          `json:"error,omitempty"`
	Reason   string          `json:"reason,omitempty"`
	Indexes  []int           `json:"indexes,omitempty"`
	// Downtime takes the place of Result.Downtime when a grant ends without a Result.
	Downtime time.Duration `json:"downtime_ns,omitempty"`
	// Fence, in a loss, is the lowest leader epoch that may still be alive.
	Fence uint64 `json:"fence,omitempty"`
}
