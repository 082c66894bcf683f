// Package endpoint wraps the handlers of the request API. It decodes each request, traces it, and
// encodes the reply or the error. pkg/client is the other end.
package endpoint

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"go.opentelemetry.io/otel/trace"

	"github.com/tamp/tamp/internal/cluster/service"
	"github.com/tamp/tamp/internal/cluster/state"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/internal/jetstream/provision"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

const (
	// handlerTimeout leaves time to plan the largest operation.
	handlerTimeout = 2 * time.Minute
	maxReplySize   = 512 << 10
	// replyHeadroom is kept for headers and for what surrounds a page's items.
	replyHeadroom = 512
)

// Server is what the endpoints of one service share.
type Server struct {
	Conn     *nats.Conn
	Tracer   trace.Tracer
	Failures *service.Failures
	// MaxRequest is the size limit of a request, in bytes.
	MaxRequest int
	// Live returns false once the service has been replaced. The service then sends no replies,
	// because its successor receives the same requests.
	Live func() bool
}

// Endpoint returns the NATS handler for one kind of request. It replies in the format of the
// request, JSON or msgpack.
func Endpoint[Req, Reply any](ctx context.Context, s Server, handle func(context.Context, Req) (Reply, error)) micro.HandlerFunc {
	return func(request micro.Request) {
		if !s.Live() {
			return
		}
		header := nats.Header(request.Headers())
		ctx, span := s.Tracer.Start(messages.ExtractTrace(ctx, header), request.Subject(), trace.WithSpanKind(trace.SpanKindServer))
		ctx, cancel := context.WithTimeout(service.Traced(ctx), handlerTimeout)
		defer cancel()
		useMsgpack := wantsMsgpack(header)
		body, err := answer(ctx, request.Data(), useMsgpack, s.MaxRequest, handle)
		defer service.End(span, err)
		if err != nil && (errors.Is(err, state.ErrDeposed) || !s.Live()) {
			return
		}
		s.Failures.Note(ctx, "cannot reply", respond(ctx, request, useMsgpack, int(s.Conn.MaxPayload()), body, err))
	}
}

func wantsMsgpack(header nats.Header) bool {
	for name, values := range header {
		if strings.EqualFold(name, "Content-Type") && len(values) > 0 {
			mediaType, _, _ := strings.Cut(values[0], ";")
			return strings.EqualFold(strings.TrimSpace(mediaType), messages.ContentTypeMsgpack)
		}
	}
	return false
}

// answer decodes a request, calls handle, and returns the reply as JSON.
func answer[Req, Reply any](ctx context.Context, data []byte, useMsgpack bool, limit int, handle func(context.Context, Req) (Reply, error)) (body []byte, err error) {
	// The micro package does not recover from panics, and one request must not end the process.
	defer func() {
		if p := recover(); p != nil {
			err = store.Errorf(store.CodeInternal, "the service failed on this request: %v", p)
		}
	}()
	req, err := decodeRequest[Req](data, useMsgpack, limit)
	if err != nil {
		return nil, err
	}
	reply, err := handle(ctx, req)
	if err != nil {
		return nil, markUnavailable(provision.Explain(err))
	}
	return codec.JSON(reply)
}

// decodeRequest decodes a request of at most limit bytes. It refuses unknown fields.
func decodeRequest[Req any](data []byte, useMsgpack bool, limit int) (req Req, err error) {
	if len(data) > limit {
		return req, store.Errorf(store.CodeInvalid, "the request has %d bytes; the limit is %d", len(data), limit)
	}
	if useMsgpack && len(data) > 0 {
		data, err = codec.MsgpackToJSON(data)
	}
	if err == nil {
		req, err = codec.DecodeExactJSON[Req](data)
	}
	if err != nil {
		return req, store.Errorf(store.CodeInvalid, "bad request: %w", err)
	}
	return req, nil
}

// markUnavailable returns CodeUnavailable to an error that comes from not reaching JetStream, so that
// the caller tries again. An error that has a code, or is a definite refusal, is unchanged.
func markUnavailable(err error) error {
	_, coded := errors.AsType[store.Code](err)
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	if coded || refused && refusal.Code != 503 {
		return err
	}
	return store.Errorf(store.CodeUnavailable, "the service cannot reach JetStream: %w", err)
}

// respond sends body, or failure if that is not nil. A reply larger than maxPayload is replaced by
// an error.
func respond(ctx context.Context, request micro.Request, useMsgpack bool, maxPayload int, body []byte, failure error) (err error) {
	var refusal *messages.Error
	if failure != nil {
		refusal = messages.ErrorOf(failure)
		if body, err = codec.JSON(messages.ErrorReply{Error: refusal}); err != nil {
			return err
		}
	}
	header := nats.Header{"Content-Type": {"application/json"}}
	messages.InjectTrace(ctx, header)
	if useMsgpack {
		header.Set("Content-Type", messages.ContentTypeMsgpack)
		if body, err = codec.JSONToMsgpack(body); err != nil {
			return err
		}
	}
	if refusal != nil {
		return request.Error(string(refusal.Code), refusal.Message, body, micro.WithHeaders(micro.Headers(header)))
	}
	// NATS would refuse a larger reply, and the caller would see only a timeout.
	if size := (&nats.Msg{Header: header, Data: body}).Size(); size > maxPayload {
		advice := "raise the NATS server's max_payload"
		if useMsgpack {
			advice = "ask in JSON, or " + advice
		}
		return respond(ctx, request, useMsgpack, maxPayload, nil, store.Errorf(store.CodeUnsupported, "the reply has %d bytes, and the limit is %d; %s", size, maxPayload, advice))
	}
	if err := request.Respond(body, micro.WithHeaders(micro.Headers(header))); err != nil {
		return fmt.Errorf("%s: %w", request.Subject(), err)
	}
	return nil
}

// Page collects the items that fit in one reply. A reply over the server's max_payload would look
// like a timeout to its caller.
type Page[T any] struct {
	Items []T
	room  int
}

// NewPage returns an empty page for a reply whose other fields use taken bytes.
func NewPage[T any](nc *nats.Conn, taken int) *Page[T] {
	return &Page[T]{Items: []T{}, room: int(min(nc.MaxPayload(), maxReplySize)) - replyHeadroom - taken}
}

// Add adds item if it fits, and reports whether it did. The first item is always added.
func (p *Page[T]) Add(item T) bool {
	data, err := codec.JSON(item)
	p.room -= len(data) + 1
	if len(p.Items) > 0 && (err != nil || p.room < 0) {
		return false
	}
	p.Items = append(p.Items, item)
	return true
}
