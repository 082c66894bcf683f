package kv

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// LastSequence returns the sequence of the last message that matches pattern, in the stream that
// takes msg. It fails if there is none. It sends msg with a check that cannot hold, and reads the
// sequence from the refusal, so nothing is stored. Last would transfer the whole message instead.
//
// The stream answers in turn with its writes. If it has replicas, the answer may still be stale,
// because a refusal needs no quorum.
func LastSequence(ctx context.Context, nc *nats.Conn, msg *nats.Msg, pattern string) (uint64, error) {
	msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatInt(math.MaxInt64, 10))
	msg.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, pattern)
	_, err := send(ctx, nc, []*nats.Msg{msg})
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == errWrongRevision {
		// NATS gives the sequence only in the text, and gives 0 also when it cannot read its files.
		last, errParse := strconv.ParseUint(strings.TrimPrefix(refusal.Description, "wrong last sequence: "), 10, 64)
		if errParse == nil && last != 0 {
			return last, nil
		}
	}
	return 0, errors.Join(fmt.Errorf("NATS names no last sequence of %s", pattern), err)
}
