package messages

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/store"
)

// Version is the format of the messages between services. It changes only
// when an old reader would misunderstand one; fields are added without it.
const Version = 1

// MaxMessageSize bounds a request, a message between services and the record.
// It is 64 KiB less room for headers.
const MaxMessageSize = 63 << 10

// Encode returns a NATS message for another service. It carries the trace of ctx, and a body such
// as a Work or an Event as msgpack.
func Encode(ctx context.Context, subject string, body any) (*nats.Msg, error) {
	data, err := codec.Seal(Version, body)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxMessageSize {
		return nil, tooLarge(data)
	}
	msg := nats.NewMsg(subject)
	msg.Data = data
	InjectTrace(ctx, msg.Header)
	return msg, nil
}

// Decode reads what Encode made, and is safe on any input.
func Decode[T any](data []byte) (T, error) {
	if len(data) > MaxMessageSize {
		return *new(T), tooLarge(data)
	}
	return codec.Unseal[T](Version, data)
}

func tooLarge(data []byte) error {
	return store.Errorf(store.CodeInvalid, "a message of %d bytes is over the limit of %d", len(data), MaxMessageSize)
}
