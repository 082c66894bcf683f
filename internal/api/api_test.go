package api

import (
	"errors"
	"testing"

	"github.com/tamp/tamp/internal/wire"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// FuzzRequest checks that a body is refused as invalid, or else is still the
// same request once it has been stored in a record.
func FuzzRequest(f *testing.F) {
	const body = `{"mode":"optimize","scope":{"database":"a","table":"b"},"timeout":"90m","min_garbage":0.3,"rate":5}`
	packed, _ := wire.JSONToMsgpack([]byte(body))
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
		stored, err := wire.JSON(req)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := wire.StrictJSON[messages.CompactRequest](stored); err != nil || again != req {
			t.Fatalf("%+v became %+v, %v", req, again, err)
		}
	})
}
