package cluster

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/codec"
	"github.com/tamp/tamp/pkg/messages"
)

// writtenReply holds what an operation, a policy and a refusal say of the request.
type writtenReply struct {
	messages.Policy
	messages.ErrorReply
}

// sendFields sends a request for the whole cluster, with more fields, in JSON or msgpack.
func (r *rig) sendFields(subject, fields string, packed bool) writtenReply {
	r.Helper()
	msg := nats.NewMsg(subject)
	msg.Data = []byte(`{"scope":{"cluster":true},` + fields + `}`)
	if packed {
		msg.Header.Set("Content-Type", messages.ContentTypeMsgpack)
		msg.Data = testutil.Value(codec.JSONToMsgpack(msg.Data))(r)
	}
	body := testutil.Value(r.nc.RequestMsg(msg, time.Minute))(r).Data
	if packed {
		body = testutil.Value(codec.MsgpackToJSON(body))(r)
	}
	var reply writtenReply
	r.check(json.Unmarshal(body, &reply))
	return reply
}

func TestRequestsTakeWhatTheirFlagsTake(t *testing.T) {
	r := singleNodeRig(t)
	r.executor(named("a"), fakeStores("t", 1)...)
	const day = messages.Duration(24 * time.Hour)
	want := messages.CompactRequest{Mode: "reclaim", Scope: everything.Scope, Rate: 50e6, MinGarbage: 0.3, Timeout: 2 * day}
	for _, packed := range []bool{false, true} {
		for subject, start := range map[string]string{messages.SubjectCompact: "", messages.SubjectPolicySet: `"name":"p",`} {
			for _, fields := range []string{
				`"rate":"50MB","min_garbage":"30%","timeout":"2d"`,
				`"rate":"50 mb/s","min_garbage":"30 %","timeout":"1 day 24h","mode":"Reclaim"`,
				`"rate":50000000,"min_garbage":0.3,"timeout":"48h0m0s"`,
			} {
				if got := r.sendFields(subject, start+fields, packed); got.Error != nil || got.CompactRequest != want {
					r.Errorf("%s with %s gives %+v and the error %v, want %+v", subject, fields, got.CompactRequest, got.Error, want)
				}
			}
			for fields, words := range map[string]string{
				`"rate":"fast"`:        `field "rate" cannot take "fast": write a size like 50MB`,
				`"rate":"50Mb"`:        "bits or bytes",
				`"rate":1.5`:           `it takes text such as "50MB", or a whole number`,
				`"min_garbage":"30"`:   "such as 30%",
				`"min_garbage":true`:   "a number from 0 to 1",
				`"timeout":90`:         `field "timeout" cannot take 90; it takes text such as "90m"`,
				`"parallel":"2"`:       `field "parallel" cannot take this string; it takes a whole number`,
				`"keep_going":"maybe"`: "it takes true or false",
			} {
				if got := r.sendFields(subject, start+fields, packed).Error; got == nil || got.Code != "invalid" || !strings.Contains(got.Message, words) {
					r.Errorf("%s with %s gives %v, want a refusal with %q", subject, fields, got, words)
				}
			}
		}
		if got := r.sendFields(messages.SubjectPolicySet, `"name":"p","cron":"@weekly","window":"1d","rate":null`, packed); got.Window != day {
			r.Errorf("the window is %v with the error %v, want a day", got.Window, got.Error)
		}
		if got := r.sendFields(messages.SubjectPolicySet, `"name":"p","min_garbage":"90%","every":"1w"`, packed); got.Every != 7*day {
			r.Errorf("every is %v with the error %v, want a week", got.Every, got.Error)
		}
	}
}
