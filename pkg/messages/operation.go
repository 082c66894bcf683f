package messages

import (
	"strings"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

// OperationID identifies an operation. It is a ULID, so IDs sort by age.
type OperationID string

// ParseOperationID reads an id in any letter case.
func ParseOperationID(id string) (OperationID, error) {
	parsed, err := ulid.ParseStrict(strings.TrimSpace(id))
	if err != nil {
		return "", store.WithRemedy(store.Errorf(store.CodeNotFound,
			"no operation %q: an id has 26 letters and digits", text.Clip(id, 64)),
			store.Remedy{Kind: store.RemedyListOperations})
	}
	return OperationID(parsed.String()), nil
}

// State is where an operation stands.
type State string

// These are the states of an operation, and of one of its buckets, which is never paused
// or stopping.
const (
	Pending   State = "pending"
	Running   State = "running"
	Paused    State = "paused"
	Stopping  State = "stopping"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Terminal reports whether the state is final.
func (s State) Terminal() bool { return s == Succeeded || s == Failed || s == Cancelled }

// Operation is the operation record: the value of op.<id> in TAMP_OPS, and the
// reply to most requests. As JSON it takes at most 64 KiB, so its texts are
// clipped and its lists bounded; a BucketsRequest gives every bucket.
type Operation struct {
	ID OperationID `json:"id"`
	CompactRequest
	// LeftOut counts the buckets that a retry did not plan, because their
	// executor was forgotten or their hosted table dropped.
	LeftOut int `json:"left_out,omitempty"`
	// Policy is the name of the policy that started the operation, if any.
	Policy string `json:"policy,omitempty"`
	// Layout is the cluster's layout when the operation was accepted.
	Layout store.Layout `json:"layout,omitzero"`
	State  State        `json:"state"`
	// StopReason is why the operation is stopping, or ended early.
	StopReason StopReason `json:"stop_reason,omitempty"`

	Created  time.Time `json:"created"`
	Deadline time.Time `json:"deadline"`
	Updated  time.Time `json:"updated"`
	Ended    time.Time `json:"ended,omitzero"`
	// ExpectedEnd is a forecast from the pace so far.
	ExpectedEnd time.Time `json:"expected_end,omitzero"`

	Buckets Counts `json:"buckets"`
	Bytes   Bytes  `json:"bytes"`
	// LongestDowntime is the longest time for which a job had its store's service
	// stopped, whether the job succeeded, failed or was cancelled.
	LongestDowntime time.Duration `json:"longest_downtime_ns,omitempty"`
	// Errors are the first failures.
	Errors []BucketError `json:"errors"`
	// Jobs are the grants that have not ended, at most one per executor.
	Jobs []Job `json:"jobs,omitempty"`
	// Waits say why some executors are not working.
	Waits []Wait `json:"waits,omitempty"`
	// Recent are the latest results, oldest first.
	Recent []BucketStatus `json:"recent,omitempty"`

	// NoTracker says that the record stands still because no tracker is up. It is
	// never stored: the replies to get, cancel, pause and resume carry it.
	NoTracker bool `json:"no_tracker,omitempty"`

	TraceID string `json:"trace_id"`
	Fold    Fold   `json:"fold"`
}

// StopReason is why an operation stops before all of its buckets are done.
type StopReason string

// These are the reasons to stop.
const (
	StopCancel   StopReason = "cancel"
	StopFailure  StopReason = "failure"
	StopDeadline StopReason = "deadline"
)

// Counts are an operation's buckets by state. The last five sum to Total.
type Counts struct {
	Total     int `json:"total"`
	Pending   int `json:"pending"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// Bytes adds up the buckets that succeeded.
type Bytes struct {
	Before  int64 `json:"before"`
	After   int64 `json:"after"`
	Written int64 `json:"written"`
	Pinned  int64 `json:"pinned,omitempty"`
	// In a dry run, Scratch is the most free disk that one store needs, and LowerBound says
	// that much more may be freed.
	Scratch    int64 `json:"scratch,omitempty"`
	LowerBound bool  `json:"lower_bound,omitempty"`
}

// BucketError is a failure of a bucket or, without one, of the operation.
type BucketError struct {
	Bucket   string     `json:"bucket"`
	Executor string     `json:"executor,omitempty"`
	Code     store.Code `json:"code"`
	Message  string     `json:"message"`
	// Remedy is the way out, if one is known.
	Remedy store.Remedy `json:"remedy,omitzero"`
}

// Grant identifies one claim of one bucket by one executor.
type Grant struct {
	// Index is the bucket's place in the plan.
	Index    int    `json:"index"`
	Executor string `json:"executor"`
	// LeaderEpoch rises whenever the bucket's holder takes a new lease.
	LeaderEpoch uint64 `json:"leader_epoch"`
	// Claim numbers the executor's claims under that lease, from 1.
	Claim uint64 `json:"claim"`
}

// Job is a grant and its progress. Only Grant is always present: the other fields are shortened or
// left out when the record would grow too large.
type Job struct {
	Grant
	Bucket   string         `json:"bucket,omitempty"`
	Started  time.Time      `json:"started,omitzero"`
	Progress store.Progress `json:"progress,omitzero"`
}

// Wait is why an executor's work does not start.
type Wait struct {
	Executor string `json:"executor"`
	Bucket   string `json:"bucket,omitempty"`
	Reason   string `json:"reason"`
}

// BucketStatus is where one bucket of an operation stands.
type BucketStatus struct {
	Index int `json:"index"`
	// Bucket is the text of Bucket.String.
	Bucket   string `json:"bucket"`
	Executor string `json:"executor"`
	State    State  `json:"state"`
	// Result is set after a success. Error is set after a failure of the bucket
	// itself, and not when the operation ended before the bucket did.
	Result *store.Result `json:"result,omitempty"`
	Error  *Error        `json:"error,omitempty"`
	// Downtime takes the place of Result.Downtime when there is no Result.
	Downtime time.Duration `json:"downtime_ns,omitempty"`
	// Estimate takes the place of Result in a dry run.
	Estimate *store.Estimate `json:"estimate,omitempty"`
}

// Fold is the part of the record that the services use to apply events to it. Clients do not need
// it.
type Fold struct {
	// Version is the format of the record.
	Version int `json:"version"`
	// Sequence is the stream sequence of the last event that the record includes.
	Sequence uint64 `json:"sequence"`
	// Epoch is the highest coordinator epoch seen.
	Epoch uint64 `json:"epoch"`
	// Deltas counts the keys that hold the results older than Recent.
	Deltas int `json:"deltas"`
	// PlanDigest is the SHA-256 of the stored plan.
	PlanDigest  string `json:"plan_digest"`
	Traceparent string `json:"traceparent,omitempty"`
	// Since is when a paused or stopping operation became so, and PausedFor the
	// length of the pauses that are over.
	Since     time.Time `json:"since,omitzero"`
	PausedFor Duration  `json:"paused_for,omitempty"`
	Losses    []Loss    `json:"losses,omitempty"`
}

// Loss counts the lost grants of an unfinished bucket.
type Loss struct {
	Index int `json:"index"`
	Count int `json:"count"`
	// Fence is the lowest leader epoch under which Executor may claim the bucket again.
	Fence uint64 `json:"fence"`
	// Executor is set for a hosted bucket, which others may come to lead.
	Executor string `json:"executor,omitempty"`
}
