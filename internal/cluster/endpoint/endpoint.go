// Package endpoint is the shell around each request handler: decoding, tracing and errors.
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
	// MaxRequest is the most bytes of a request.
	MaxRequest int
	// Live is false once the service has been replaced. It then stays silent, since its
	// successor has the request too.
	Live func() bool
}

// Endpoint answers one kind of request, in JSON or msgpack as it was asked.
func Endpoint[Req, Reply any](ctx context.Context, s Server, handle func(context.Context, Req) (Reply, error)) micro.HandlerFunc {
	return func(request micro.Request) {
		if !s.Live() {
			return
		}
		header := nats.Header(request.Headers())
		ctx, span := s.Tracer.Start(messages.ExtractTrace(ctx, header), request.Subject(), trace.WithSpanKind(trace.SpanKindServer))
		ctx, cancel := context.WithTimeout(service.Traced(ctx), handlerTimeout)
		defer cancel()
		packed := wantsMsgpack(header)
		body, err := answer(ctx, request.Data(), packed, s.MaxRequest, handle)
		defer service.End(span, err)
		if err != nil && (errors.Is(err, state.ErrDeposed) || !s.Live()) {
			return
		}
		s.Failures.Note(ctx, "cannot reply", respond(ctx, request, packed, int(s.Conn.MaxPayload()), body, err))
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

func answer[Req, Reply any](ctx context.Context, data []byte, packed bool, limit int, handle func(context.Context, Req) (Reply, error)) (body []byte, err error) {
	// micro recovers nothing, and one request must not end the process.
	defer func() {
		if p := recover(); p != nil {
			err = store.Errorf(store.CodeInternal, "the service failed on this request: %v", p)
		}
	}()
	req, err := decodeRequest[Req](data, packed, limit)
	if err != nil {
		return nil, err
	}
	reply, err := handle(ctx, req)
	if err != nil {
		return nil, blameNATS(provision.Explain(err))
	}
	return codec.JSON(reply)
}

func decodeRequest[Req any](data []byte, packed bool, limit int) (req Req, err error) {
	if len(data) > limit {
		return req, store.Errorf(store.CodeInvalid, "the request has %d bytes; the limit is %d", len(data), limit)
	}
	if packed && len(data) > 0 {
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

// blameNATS marks the errors of JetStream, which pass, as worth another try.
func blameNATS(err error) error {
	_, coded := errors.AsType[store.Code](err)
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	if coded || refused && refusal.Code != 503 {
		return err
	}
	return store.Errorf(store.CodeUnavailable, "the service cannot reach JetStream: %w", err)
}

func respond(ctx context.Context, request micro.Request, packed bool, room int, body []byte, failure error) (err error) {
	var refusal *messages.Error
	if failure != nil {
		refusal = messages.ErrorOf(failure)
		if body, err = codec.JSON(messages.ErrorReply{Error: refusal}); err != nil {
			return err
		}
	}
	header := nats.Header{"Content-Type": {"application/json"}}
	messages.InjectTrace(ctx, header)
	if packed {
		header.Set("Content-Type", messages.ContentTypeMsgpack)
		if body, err = codec.JSONToMsgpack(body); err != nil {
			return err
		}
	}
	if refusal != nil {
		return request.Error(string(refusal.Code), refusal.Message, body, micro.WithHeaders(micro.Headers(header)))
	}
	// NATS would not take it, which the caller sees as a timeout.
	if size := (&nats.Msg{Header: header, Data: body}).Size(); size > room {
		wayOut := "raise the NATS server's max_payload"
		if packed {
			wayOut = "ask in JSON, or " + wayOut
		}
		return respond(ctx, request, packed, room, nil, store.Errorf(store.CodeUnsupported, "the reply has %d bytes, and the limit is %d; %s", size, room, wayOut))
	}
	if err := request.Respond(body, micro.WithHeaders(micro.Headers(header))); err != nil {
		return fmt.Errorf("%s: %w", request.Subject(), err)
	}
	return nil
}

// Page gathers items while they fit one reply, since a reply over the server's
// max_payload looks like a timeout to its caller.
type Page[T any] struct {
	Items []T
	room  int
}

// NewPage makes a page for a reply of which so many bytes are taken already.
func NewPage[T any](nc *nats.Conn, taken int) *Page[T] {
	return &Page[T]{Items: []T{}, room: int(min(nc.MaxPayload(), maxReplySize)) - replyHeadroom - taken}
}

// Add reports whether item was taken. The first always is.
func (p *Page[T]) Add(item T) bool {
	data, err := codec.JSON(item)
	if p.room -= len(data) + 1; len(p.Items) > 0 && (err != nil || p.room < 0) {
		return false
	}
	p.Items = append(p.Items, item)
	return true
}
