package provision

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tamp/tamp/pkg/store"
)

// These are the codes of JetStream's API errors. Unlike the texts, they stay from release to release.
const (
	errAccountFull      jetstream.ErrorCode = 10002
	errNoPeers          jetstream.ErrorCode = 10005
	errServerFull       jetstream.ErrorCode = 10023
	errMaxConsumers     jetstream.ErrorCode = 10026
	errMaxStreams       jetstream.ErrorCode = 10027
	errNoMemory         jetstream.ErrorCode = 10028
	errAccountDisabled  jetstream.ErrorCode = 10039
	errNoStorage        jetstream.ErrorCode = 10047
	errInvalidConfig    jetstream.ErrorCode = 10052
	errNotClustered     jetstream.ErrorCode = 10074
	errNotStored        jetstream.ErrorCode = 10077
	errMaxBytesRequired jetstream.ErrorCode = 10113
	errNoTier           jetstream.ErrorCode = 10120
	errMaxStreamBytes   jetstream.ErrorCode = 10122
	errBatchTooLarge    jetstream.ErrorCode = 10199
)

// codeOf returns the code of a JetStream API error, or 0 for any other error.
func codeOf(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// AccountFull reports whether JetStream refused a write because the account's storage is used up.
func AccountFull(err error) bool { return codeOf(err) == errAccountFull }

// TooManyConsumers reports whether JetStream refused a consumer because of max_consumers.
func TooManyConsumers(err error) bool { return codeOf(err) == errMaxConsumers }

// StreamFull reports whether JetStream refused a write that the stream could not store.
func StreamFull(err error) bool { return codeOf(err) == errNotStored }

// Explain adds to a refusal by JetStream the limit that caused it, and what tamp needs. The
// kind is store.CodeUnsupported if only a change of NATS's settings helps, and store.CodeNoSpace
// if the account is full. Other errors, and those that have a kind, are returned as they are.
func Explain(err error) error {
	if _, explained := errors.AsType[store.Code](err); explained {
		return err
	}
	unsupported := func(need string) error { return store.Errorf(store.CodeUnsupported, "%w; %s", err, need) }
	switch codeOf(err) {
	case errAccountDisabled:
		return unsupported("JetStream is off for this account; enable it there")
	case errMaxStreams:
		return unsupported("raise the account's max_streams: tamp needs 7 streams, and 2 more for each hosted table")
	case errMaxConsumers:
		return unsupported("raise the account's max_consumers: on one stream, tamp needs one for each executor, tracker, hosted bucket or changelog reader")
	case errNoStorage:
		return unsupported("raise the account's max_file or the server's max_file_store: tamp needs file storage that other streams have not reserved")
	case errNoMemory:
		return unsupported("raise the account's max_mem or the server's max_memory_store: tamp was asked to keep its streams in memory")
	case errNoTier:
		return store.WithRemedy(unsupported("the account has no tier of limits for this many replicas; add one"),
			store.Remedy{Kind: store.RemedyMatchTier})
	case errMaxBytesRequired, errMaxStreamBytes:
		return unsupported("the account has max_bytes_required or disk_max_stream_bytes; give the stream a max_bytes that is allowed and above its size")
	case errBatchTooLarge:
		return unsupported("raise the server's limits.batch.max_msgs: tamp needs its default of 1000")
	case errNotClustered:
		return store.Errorf(store.CodeInvalid, "%w; several replicas need a NATS cluster, and this JetStream is alone; use 1", err)
	case errAccountFull:
		return store.Errorf(store.CodeNoSpace, "%w; the account's storage is full; raise its max_file, since tamp needs room for every write", err)
	case errServerFull:
		return fmt.Errorf("%w; if that lasts, free the server's disk or raise its max_file_store", err)
	case errNotStored:
		return fmt.Errorf("%w; if that lasts, check the stream's max_bytes and the server's disk", err)
	case errNoPeers:
		return store.WithRemedy(fmt.Errorf("%w; each replica needs a running server within its max_file_store and max_ha_assets; add one", err),
			store.Remedy{Kind: store.RemedyLowerReplicas})
	default:
		return err
	}
}
