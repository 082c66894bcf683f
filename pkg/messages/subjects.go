package messages

import "github.com/tamp/tamp/internal/base/text"

// These are the subjects of the request API, which the leading planner serves.
const (
	SubjectCompact = "tamp.api.compact" // CompactRequest, answered by Operation
	SubjectGet     = "tamp.api.get"     // OperationRequest, answered by Operation
	SubjectCancel  = "tamp.api.cancel"  // OperationRequest, answered by Operation
	SubjectPause   = "tamp.api.pause"   // OperationRequest, answered by Operation
	SubjectResume  = "tamp.api.resume"  // OperationRequest, answered by Operation
	SubjectList    = "tamp.api.list"    // ListRequest, answered by ListReply
	SubjectBuckets = "tamp.api.buckets" // BucketsRequest, answered by BucketsReply
	SubjectStatus  = "tamp.api.status"  // StatusRequest, answered by Status
	SubjectForget  = "tamp.api.forget"  // ForgetRequest, answered by itself
)

// These are the subjects that the streams keep.
const (
	AllWork   = "tamp.work.>"
	AllEvents = "tamp.events.>"
)

// WorkSubject returns the subject on which an executor's next Work waits.
func WorkSubject(executor string) string { return "tamp.work." + text.Token(executor) + ".compact" }

// EventSubject returns the subject of an operation's events of one kind.
func EventSubject(id OperationID, kind EventKind) string {
	return "tamp.events." + text.Token(string(id)) + "." + text.Token(string(kind))
}

// EventsOf matches all events of an operation.
func EventsOf(id OperationID) string { return "tamp.events." + text.Token(string(id)) + ".>" }

// EventsOfKind matches one kind of event of all operations.
func EventsOfKind(kind EventKind) string { return "tamp.events.*." + text.Token(string(kind)) }

// OperationKey returns the key of an operation's record in the KV bucket TAMP_OPS.
func OperationKey(id OperationID) string { return "op." + text.Token(string(id)) }
