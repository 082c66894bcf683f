package endpoint

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/micro"

	"github.com/tamp/tamp/internal/base/testutil"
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
				t.Fatalf("the request was refused as %s (%v), want %s", store.CodeOf(err), err, store.CodeInvalid)
			}
			return
		}
		stored, err := codec.JSON(req)
		testutil.Must(t, err)
		if again, err := codec.StrictJSON[messages.CompactRequest](stored); err != nil || again != req {
			t.Fatalf("read back %+v and error %v, want %+v", again, err, req)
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
			t.Errorf("%q gave %+v and error %v, want an invalid request", body, req, err)
		}
	}
}

// fakeRequest is a request that keeps the error message that it is answered with.
type fakeRequest struct {
	micro.Request
	refusal string
}

func (*fakeRequest) Respond([]byte, ...micro.RespondOpt) error { return nil }

func (r *fakeRequest) Error(_, message string, _ []byte, _ ...micro.RespondOpt) error {
	r.refusal = message
	return nil
}

func TestAReplyThatNATSWouldDropIsRefused(t *testing.T) {
	fractions := []byte("[" + strings.Repeat("0.1,", 200) + "1]") // nine bytes each in msgpack
	for _, packed := range []bool{false, true} {
		var request fakeRequest
		err := respond(t.Context(), &request, packed, 1000, fractions, nil)
		if err != nil || strings.Contains(request.refusal, "ask in JSON") != packed {
			t.Errorf("msgpack=%v: got refusal %q and error %v, want advice to ask in JSON only for msgpack", packed, request.refusal, err)
		}
	}
}
