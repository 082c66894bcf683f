package planner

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

	"github.com/tamp/tamp/internal/ledger"
	"github.com/tamp/tamp/internal/service"
	"github.com/tamp/tamp/internal/wire"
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

// serveAPI subscribes without a queue group, and only while leading. In a
// group, a frozen planner would swallow its share of the requests for minutes.
func (l *leader) serveAPI(ctx context.Context) (micro.Service, error) {
	api, err := micro.AddService(l.book.Conn(), micro.Config{
		Name: "tamp", Version: "1.0.0", Description: "compacts Pebble and bbolt stores", QueueGroupDisabled: true,
	})
	if err != nil {
		return nil, err
	}
	results := &resultPager{leader: l}
	for subject, handler := range map[string]micro.HandlerFunc{
		messages.SubjectCompact: endpoint(ctx, l, l.accept),
		messages.SubjectGet:     endpoint(ctx, l, l.get),
		messages.SubjectCancel:  endpoint(ctx, l, l.control(messages.EventCancel)),
		messages.SubjectPause:   endpoint(ctx, l, l.control(messages.EventPause)),
		messages.SubjectResume:  endpoint(ctx, l, l.control(messages.EventResume)),
		messages.SubjectList:    endpoint(ctx, l, l.list),
		messages.SubjectBuckets: endpoint(ctx, l, results.page),
		messages.SubjectStatus:  endpoint(ctx, l, l.status),
		messages.SubjectForget:  endpoint(ctx, l, l.forget),
	} {
		if err := api.AddEndpoint(strings.TrimPrefix(subject, "tamp.api."), handler, micro.WithEndpointSubject(subject)); err != nil {
			return nil, errors.Join(err, api.Stop())
		}
	}
	return api, nil
}

func endpoint[Req, Reply any](ctx context.Context, l *leader, handle func(context.Context, Req) (Reply, error)) micro.HandlerFunc {
	return func(request micro.Request) {
		// A replaced planner stays silent: its successor has the request too.
		if !l.lease.Held() {
			return
		}
		header := nats.Header(request.Headers())
		ctx, span := l.Tracer.Start(messages.ExtractTrace(ctx, header), request.Subject(), trace.WithSpanKind(trace.SpanKindServer))
		ctx, cancel := context.WithTimeout(service.Traced(ctx), handlerTimeout)
		defer cancel()
		packed := wantsMsgpack(header)
		body, err := answer(ctx, request.Data(), packed, handle)
		defer service.End(span, err)
		if err != nil && (errors.Is(err, ledger.ErrDeposed) || !l.lease.Held()) {
			return
		}
		l.failures.Note(ctx, "cannot reply", respond(ctx, request, packed, body, err))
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

func answer[Req, Reply any](ctx context.Context, data []byte, packed bool, handle func(context.Context, Req) (Reply, error)) (body []byte, err error) {
	// micro recovers nothing, and one request must not end the process.
	defer func() {
		if p := recover(); p != nil {
			err = store.Errorf(store.CodeInternal, "the planner failed on this request: %v", p)
		}
	}()
	req, err := decodeRequest[Req](data, packed)
	if err != nil {
		return nil, err
	}
	reply, err := handle(ctx, req)
	if err != nil {
		return nil, blameNATS(err)
	}
	return wire.JSON(reply)
}

func decodeRequest[Req any](data []byte, packed bool) (req Req, err error) {
	if len(data) > messages.MaxMessageSize {
		return req, store.Errorf(store.CodeInvalid, "the request has %d bytes; the limit is %d", len(data), messages.MaxMessageSize)
	}
	if packed && len(data) > 0 {
		data, err = wire.MsgpackToJSON(data)
	}
	if err == nil {
		req, err = wire.StrictJSON[Req](data)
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
	return store.Errorf(store.CodeUnavailable, "the planner cannot reach JetStream: %w", err)
}

func respond(ctx context.Context, request micro.Request, packed bool, body []byte, failure error) (err error) {
	var refusal *messages.Error
	if failure != nil {
		refusal = messages.ErrorOf(failure)
		if body, err = wire.JSON(messages.ErrorReply{Error: refusal}); err != nil {
			return err
		}
	}
	header := nats.Header{"Content-Type": {"application/json"}}
	messages.InjectTrace(ctx, header)
	if packed {
		header.Set("Content-Type", messages.ContentTypeMsgpack)
		if body, err = wire.JSONToMsgpack(body); err != nil {
			return err
		}
	}
	if refusal != nil {
		return request.Error(string(refusal.Code), refusal.Message, body, micro.WithHeaders(micro.Headers(header)))
	}
	if err := request.Respond(body, micro.WithHeaders(micro.Headers(header))); err != nil {
		return fmt.Errorf("%s: %w", request.Subject(), err)
	}
	return nil
}

// page gathers items while they fit one reply, since a reply over the server's
// max_payload looks like a timeout to its caller.
type page[T any] struct {
	items []T
	room  int
}

func newPage[T any](l *leader, taken int) *page[T] {
	return &page[T]{items: []T{}, room: int(min(l.book.Conn().MaxPayload(), maxReplySize)) - replyHeadroom - taken}
}

// add reports whether item was taken. The first always is.
func (p *page[T]) add(item T) bool {
	data, err := wire.JSON(item)
	if p.room -= len(data) + 1; len(p.items) > 0 && (err != nil || p.room < 0) {
		return false
	}
	p.items = append(p.items, item)
	return true
}
