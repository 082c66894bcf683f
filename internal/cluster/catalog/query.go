package catalog

import (
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
)

// Verb is what a Query asks of a bucket's leader.
type Verb string

// The verbs.
const (
	Get    Verb = "get"
	Scan   Verb = "scan"
	Range  Verb = "range" // a scan within bounds, which an older leader refuses instead of ignoring them
	Base   Verb = "base"  // a scan of where the changelog starts
	Commit Verb = "commit"
)

// Latest as a Query's Snapshot asks for the newest.
const Latest = -1

// Query is a request from pkg/client/table.go to a bucket's leader, which answers it in
// internal/tablehost/query.go. It may be repeated at any time.
type Query struct {
	Verb Verb `json:"verb"`
	// Key is the one to get, or the one after which a page starts.
	Key []byte `json:"key,omitempty"`
	// Lower is the lowest key of a range, and Upper the key before which it ends.
	Lower []byte `json:"lower,omitempty"`
	Upper []byte `json:"upper,omitempty"`
	// Room and Limit bound a page's bytes and, unless 0, its rows.
	Room  int `json:"room,omitempty"`
	Limit int `json:"limit,omitempty"`
	// ID is the same in all queries of one commit, or of one reader of the base.
	ID       string         `json:"id,omitempty"`
	Snapshot int64          `json:"snapshot,omitempty"`
	Round    messages.Round `json:"round,omitempty"`
}

// Answer is a leader's reply. An Error with CodeBusy says that the leader is at work,
// and that the query should be repeated.
type Answer struct {
	Error *messages.Error `json:"error,omitempty"`
	// Final marks the Error of a commit that has been tried, and is not to be repeated.
	Final bool  `json:"final,omitempty"`
	Rows  Batch `json:"rows,omitempty"`
	More  bool  `json:"more,omitempty"`
	// These describe a base: it holds the bucket's first ChangelogRows changelog rows, and those
	// lie in the changelog stream at or before the sequence Published.
	Snapshot      int64  `json:"snapshot,omitempty"`
	ChangelogRows uint64 `json:"told,omitempty"`
	Published     uint64 `json:"published,omitempty"`
}

// Encode returns a query or an answer as it travels.
func Encode[T Query | Answer](message T) ([]byte, error) { return codec.Seal(formatVersion, message) }

// Decode decodes a query or an answer. It is safe on any input.
func Decode[T Query | Answer](data []byte) (T, error) { return codec.Unseal[T](formatVersion, data) }

// The headers of a message of changelog rows.
const (
	VersionHeader = "Tamp-Version"
	Version       = "1"
	// FirstHeader numbers the message's first row among those of its bucket.
	FirstHeader = "Tamp-First"
	// LastHeader is set on the message that its batch's cursor follows.
	LastHeader = "Tamp-Last"
	// PreviousHeader is set on the first message of a batch. It is the sequence of the bucket's
	// previous cursor, which shows a reader whether a gap in the stream held rows of this bucket.
	PreviousHeader = "Tamp-Previous"
)
