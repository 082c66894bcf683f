// Package messages defines tamp's interface on NATS: the subjects, the requests and replies,
// the operation record, and the messages between services. Most Go programs use these types
// through pkg/client, which sends the requests.
//
// # Requests
//
// A request is a NATS request to one of the Subject constants, whose comments name the types
// of the request and the reply. Both are JSON, unless the request has the Content-Type header
// [ContentTypeMsgpack]. For example, this [CompactRequest] to [SubjectCompact] compacts one
// table:
//
//	{"scope": {"database": "shop", "table": "orders"}}
//
// A request that fails is answered by an [ErrorReply]. A long list comes in pages: pass the
// reply's Next in the following request, until Next is empty.
//
// # Operations
//
// A [Bucket] names one store, and a [Scope] selects buckets. A compact request starts an
// operation on the buckets in its scope. The reply is the operation's record, an [Operation].
// Ask for the record again on [SubjectGet] until [State.Terminal] is true of its state.
//
// # Messages between services
//
// The planner sends an executor a [Work] for each bucket. The executor claims the bucket with
// an [Event], and compacts it once a tracker has written a [Grant] into the record. Further
// events report the progress and the result. [Encode] and [Decode] convert these messages to
// and from versioned msgpack. [InjectTrace] and [ExtractTrace] carry a trace in their headers.
package messages
