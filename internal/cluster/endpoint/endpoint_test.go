package endpoint

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/micro"

	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// FuzzRequest checks that a body is refused as invalid, or else is still the
// same request once it has been stored in a record.
func FuzzRequest(f *testing.F) {
	const body = `{"mode":"optimize","scope":{"database":"a","table":"b"},"timeout":"90m","min_garbage":0.3,"rate":5}`
	packed, _ := codec.JSONToMsgpack([]byte(body))
	f.Add([]byte(body), false)
	f.Add(packed, true)
	f.Add([]byte{0x81, 0x80, 0x80}, true)
	f.Fuzz(func(t *testing.T, data []byte, packed bool) {
		req, err := decodeRequest[messages.CompactRequest](data, packed, messages.MaxMessageSize)
		if err == nil {
			req, err = req.Normalize()
		}
		if err != nil {
			if !errors.Is(err, store.CodeInvalid) {
				t.Fatalf("refused as %s: %v", store.CodeOf(err), err)
			}
			return
		}
		stored, err := codec.JSON(req)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := codec.StrictJSON[messages.CompactRequest](stored); err != nil || again != req {
			t.Fatalf("%+v became %+v, %v", req, again, err)
		}
	})
}

func TestNoRequestIsSilentlyChanged(t *testing.T) {
	for _, body := range []string{
		"{\"scope\":{\"database\":\"caf\xe9\"}}",
		`{"scope":{"database":"\ud800"}}`,
		`{"dry_run":true,"dry_run":false}`,
		"\x81\xa5scope\x81\xa8database\xa4caf\xe9",
		"\x82\xa7dry_run\xc3\xa7dry_run\xc2",
	} {
		if req, err := decodeRequest[messages.CompactRequest]([]byte(body), body[0] != '{', messages.MaxMessageSize); !errors.Is(err, store.CodeInvalid) {
			t.Errorf("%q gives %+v, %v", body, req, err)
		}
	}
}

// refusable keeps the refusal that it is sent.
type refusable struct {
	micro.Request
	refusal string
}

func (*refusable) Respond([]byte, ...micro.RespondOpt) error { return nil }

func (r *refusable) Error(_, message string, _ []byte, _ ...micro.RespondOpt) error {
	r.refusal = message
	return nil
}

func TestAReplyThatNATSWouldDropIsRefused(t *testing.T) {
	fractions := []byte("[" + strings.Repeat("0.1,", 200) + "1]") // nine bytes each in msgpack
	for _, packed := range []bool{false, true} {
		var request refusable
		if err := respond(t.Context(), &request, packed, 1000, fractions, nil); err != nil || strings.Contains(request.refusal, "ask in JSON") != packed {
			t.Errorf("packed %v: %q, %v", packed, request.refusal, err)
		}
	}
}
