package messages

import (
	"fmt"
	"net/url"
	"strings"
)

// The subjects of the request API, which the leading planner serves.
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

// The subjects that the streams keep.
const (
	AllWork   = "tamp.work.>"
	AllEvents = "tamp.events.>"
)

// WorkSubject is where an executor's next Work waits.
func WorkSubject(executor string) string { return "tamp.work." + Token(executor) + ".compact" }

// NoticeSubject is where an executor hears a Notice.
func NoticeSubject(executor string) string { return "tamp.notice." + Token(executor) }

// ProbeSubject is where an executor answers a Probe.
func ProbeSubject(executor string) string { return "tamp.probe." + Token(executor) }

// EventSubject is where an operation's events of one kind go.
func EventSubject(id OperationID, kind EventKind) string {
	return "tamp.events." + Token(string(id)) + "." + Token(string(kind))
}

// EventsOf matches all events of an operation.
func EventsOf(id OperationID) string { return "tamp.events." + Token(string(id)) + ".>" }

// EventsOfKind matches one kind of event of all operations.
func EventsOfKind(kind EventKind) string { return "tamp.events.*." + Token(string(kind)) }

// OperationKey is the key of an operation's record in the bucket TAMP_OPS.
func OperationKey(id OperationID) string { return "op." + Token(string(id)) }

// Token makes any name one token of a subject or of a KV key, and a valid
// consumer name. Different names give different tokens: every byte but ASCII
// letters, digits, "-" and "_" becomes "=" and two hex digits.
func Token(name string) string {
	if name == "" {
		return "="
	}
	var token strings.Builder
	for _, c := range []byte(name) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
			token.WriteByte(c)
		} else {
			fmt.Fprintf(&token, "=%02X", c)
		}
	}
	return token.String()
}

// FromToken gives the name that Token was given.
func FromToken(token string) string {
	name, _ := url.PathUnescape(strings.ReplaceAll(token, "=", "%")) // empty for "="
	return name
}
