package messages

import (
	"cmp"
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// These are the defaults and limits of a request.
const (
	DefaultTimeout = 24 * time.Hour
	MaxTimeout     = 366 * 24 * time.Hour
	// MaxParallel is the most buckets that run at once, so that the record can
	// name them all.
	MaxParallel = 128
	// MaxBuckets is the most buckets of one operation, or of one executor.
	MaxBuckets = 1_000_000
)

// ContentTypeMsgpack is the Content-Type header that makes a request's body and
// its reply msgpack instead of JSON.
const ContentTypeMsgpack = "application/msgpack"

// Duration is a time.Duration that JSON carries as text, such as "90m".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return store.Errorf(store.CodeInvalid, "%.40q is not a duration; write it like \"90m\" or \"24h\"", text)
	}
	*d = Duration(parsed)
	return nil
}

// CompactRequest asks for an operation. It needs a Scope or a Retry.
type CompactRequest struct {
	Mode  store.Mode `json:"mode,omitempty"`
	Scope Scope      `json:"scope,omitzero"`
	// Retry plans the buckets that did not succeed in an ended operation. That
	// operation returns the mode and scope, and whatever else is unset here.
	Retry OperationID `json:"retry,omitempty"`
	// NoInherit makes a retry take only the mode and scope, so that it can turn
	// a setting off.
	NoInherit bool `json:"no_inherit,omitempty"`
	// Executor keeps only the buckets of one executor, as a canary.
	Executor string `json:"executor,omitempty"`
	// Parallel is the most buckets to run at once; 0 means MaxParallel.
	Parallel int `json:"parallel,omitempty"`
	// KeepGoing carries on after a bucket has failed.
	KeepGoing bool `json:"keep_going,omitempty"`
	// Timeout fixes the deadline; 0 means DefaultTimeout.
	Timeout Duration `json:"timeout,omitempty"`

	// DryRun estimates the work, and starts no operation.
	DryRun bool `json:"dry_run,omitempty"`

	// Verify, MinGarbage and Rate mean the same as in store.Request. Rate applies to each executor.
	Verify     bool    `json:"verify,omitempty"`
	MinGarbage float64 `json:"min_garbage,omitempty"`
	Rate       int64   `json:"rate,omitempty"`
}

// Inherit fills the settings that are unset with those of an earlier request.
func (r CompactRequest) Inherit(old CompactRequest) CompactRequest {
	r.Parallel = cmp.Or(r.Parallel, old.Parallel)
	r.Timeout = cmp.Or(r.Timeout, old.Timeout)
	r.MinGarbage = cmp.Or(r.MinGarbage, old.MinGarbage)
	r.Rate = cmp.Or(r.Rate, old.Rate)
	r.KeepGoing = r.KeepGoing || old.KeepGoing
	r.Verify = r.Verify || old.Verify
	return r
}

// Normalize fills in the defaults, or returns an error if the request is invalid. Two requests ask
// for the same thing if they are equal after Normalize.
func (r CompactRequest) Normalize() (CompactRequest, error) {
	job, err := store.Request{Mode: r.Mode, MinGarbage: r.MinGarbage, Rate: r.Rate}.Normalize()
	if err != nil {
		return r, err
	}
	r.Mode = job.Mode
	r.NoInherit = false
	if r.Timeout == 0 {
		r.Timeout = Duration(DefaultTimeout)
	}
	switch {
	case r.Timeout < 0 || r.Timeout > Duration(MaxTimeout):
		return r, store.Errorf(store.CodeInvalid, "timeout %v is out of range; use a positive time of at most a year", time.Duration(r.Timeout))
	case r.Parallel < 0 || r.Parallel > MaxParallel:
		return r, store.Errorf(store.CodeInvalid, "parallel %d is out of range; use 1 to %d", r.Parallel, MaxParallel)
	case r.Executor != "":
		if err := ValidateExecutor(r.Executor); err != nil {
			return r, err
		}
	}
	return r, r.Scope.Validate()
}

// OperationRequest names an operation.
type OperationRequest struct {
	ID OperationID `json:"id"`
}

// ListRequest asks for operations, newest first.
type ListRequest struct {
	// Scope, if set, keeps only the operations whose scope lies within it or contains it.
	Scope Scope `json:"scope,omitzero"`
	// Before is the Next of the previous page.
	Before OperationID `json:"before,omitempty"`
	// Limit is the most operations on the page; 0 means 100. A page may be
	// shorter, to fit a message.
	Limit int `json:"limit,omitempty"`
}

// ListReply is a page of operations. They come without Recent.
type ListReply struct {
	Operations []Operation `json:"operations"`
	// Next is empty on the last page.
	Next OperationID `json:"next,omitempty"`
}

// BucketsRequest asks for an operation's buckets, in the order of its plan.
type BucketsRequest struct {
	ID OperationID `json:"id"`
	// From is the Next of the previous page.
	From int `json:"from,omitempty"`
	// Limit is the most buckets on the page; 0 means as many as fit a message.
	Limit int `json:"limit,omitempty"`
}

// BucketsReply is a page of buckets.
type BucketsReply struct {
	Buckets []BucketStatus `json:"buckets"`
	// Next is 0 on the last page.
	Next int `json:"next,omitempty"`
}

// StatusRequest asks for the cluster's services and stores.
type StatusRequest struct {
	// After is the Next of the previous page.
	After string `json:"after,omitempty"`
}

// Status is the present state of the cluster. Only Executors differs between its pages.
type Status struct {
	Active    OperationID      `json:"active,omitempty"`
	Layout    store.Layout     `json:"layout,omitzero"`
	Services  []ServiceStatus  `json:"services"`
	Executors []ExecutorStatus `json:"executors"`
	// NoTracker is set when no tracker is up, in which case no operation makes progress.
	NoTracker bool `json:"no_tracker,omitempty"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
}

// Role is a kind of service.
type Role string

// These are the roles.
const (
	Planner  Role = "planner"
	Tracker  Role = "tracker"
	Executor Role = "executor"
)

// ServiceStatus is a planner or tracker that is running.
type ServiceStatus struct {
	Role    Role      `json:"role"`
	ID      string    `json:"id"`
	Host    string    `json:"host"`
	Started time.Time `json:"started"`
	// Epoch is the coordinator epoch of the planner that leads, and else 0.
	Epoch uint64 `json:"epoch,omitempty"`
}

// ExecutorStatus is an executor that has registered, running or not.
type ExecutorStatus struct {
	Name        string `json:"name"`
	Up          bool   `json:"up"`
	Host        string `json:"host,omitempty"`
	LeaderEpoch uint64 `json:"leader_epoch,omitempty"`
	Stores      int    `json:"stores"`
	// Tables counts the stores of the executor's first 32 tables.
	Tables []TableStores `json:"tables"`
	// HostedBuckets counts the buckets of hosted tables that it leads. They are not in Stores.
	HostedBuckets int `json:"hosted_buckets"`
}

// TableStores is how many stores of a table an executor has.
type TableStores struct {
	Database string `json:"database"`
	Table    string `json:"table"`
	Stores   int    `json:"stores"`
}

// ForgetRequest takes the stores of an executor that is gone for good out of
// future plans.
type ForgetRequest struct {
	Executor string `json:"executor"`
}

// Error is a refusal or a failure. errors.Is matches it with its Code.
type Error struct {
	Code    store.Code `json:"code"`
	Message string     `json:"message"`
	// Operation is the active operation, when that is the cause.
	Operation OperationID `json:"operation,omitempty"`
	// Remedy is the way out, if one is known.
	Remedy store.Remedy `json:"remedy,omitzero"`
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

// Unwrap returns an error that has e's code and remedy.
func (e *Error) Unwrap() error { return store.WithRemedy(e.Code, e.Remedy) }

// ErrorReply is the body of a refusal.
type ErrorReply struct {
	Error *Error `json:"error"`
}
