package messages_test

import (
	"reflect"
	"testing"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"
	"pgregory.net/rapid"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/operation/execmsg"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

func TestWorkDecodesAsItWasEncoded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[messages.Work]().Draw(t, "work")
		want.Bucket.Name += "\xff" // a path need not be UTF-8
		want.Peers = append(want.Peers, "a")
		msg, err := messages.Encode(t.Context(), "s", want)
		testutil.Must(t, err)
		if got, err := messages.Decode[messages.Work](msg.Data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and error %v, want %+v", got, err, want)
		}
	})
}

func TestTraceIsReadInAnyCaseAndWrittenInLowerCase(t *testing.T) {
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	for _, name := range []string{"traceparent", "Traceparent"} {
		ctx := messages.ExtractTrace(t.Context(), nats.Header{name: {parent}})
		out := nats.Header{}
		messages.InjectTrace(ctx, out)
		if !trace.SpanContextFromContext(ctx).IsValid() || out.Get("traceparent") != parent {
			t.Errorf("header %s became %v, want traceparent %s", name, out, parent)
		}
	}
}

// FuzzDecode checks that any input gives an error, or a message that is stable
// from then on.
func FuzzDecode(f *testing.F) {
	event, _ := messages.Encode(f.Context(), "s", messages.Event{
		Kind:    messages.EventSuccess,
		Indexes: []int{1},
		Result:  &store.Result{Notes: []string{"n"}},
		Error:   &messages.Error{Code: store.CodeBusy},
	})
	work, _ := messages.Encode(f.Context(), "s", messages.Work{Peers: []string{"a"}, MinGarbage: 0.5})
	for _, seed := range [][]byte{event.Data, work.Data, {0xdd, 0xff, 0xff, 0xff, 0xff}, {0x81, 0x80, 0x80}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		stable[messages.Event](t, data)
		stable[messages.Work](t, data)
		stable[execmsg.Notice](t, data)
	})
}

func stable[T any](t *testing.T, data []byte) {
	body, err := messages.Decode[T](data)
	if err != nil {
		return
	}
	if msg, err := messages.Encode(t.Context(), "s", body); err == nil {
		if _, err := messages.Decode[T](msg.Data); err != nil {
			t.Fatalf("decoding the encoded %+v gave %v, want no error", body, err)
		}
	}
}
