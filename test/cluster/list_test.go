package cluster

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/oklog/ulid/v2"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/streams"
)

// storeOperations stores the records of n operations that have ended, and returns their ids,
// newest first.
func (r *rig) storeOperations(n int) (ids []messages.OperationID) {
	for range n {
		op := messages.Operation{ID: messages.OperationID(ulid.Make().String()), State: messages.Succeeded}
		value := testutil.Value(json.Marshal(op))(r)
		testutil.Value(r.js.Publish(r.Context(), "$KV."+streams.Ops+"."+messages.OperationKey(op.ID), value))(r)
		ids = append(ids, op.ID)
	}
	slices.Sort(ids)
	slices.Reverse(ids)
	return ids
}

// listInPairs lists the operations before one of them, or all, two to a page.
func (r *rig) listInPairs(before messages.OperationID) (ids []messages.OperationID) {
	for {
		var page messages.ListReply
		r.check(json.Unmarshal(r.request(messages.SubjectList, fmt.Sprintf(`{"limit":2,"before":%q}`, before)).Data, &page))
		for _, op := range page.Operations {
			ids = append(ids, op.ID)
		}
		before = page.Next
		if before == "" {
			return ids
		}
	}
}

func TestAListingReadsTheIDsOnceAndMissesNoOperation(t *testing.T) {
	r := singleNodeRig(t)
	older := r.storeOperations(41)
	var reads atomic.Int32
	testutil.Value(r.nc.Subscribe("$JS.API.STREAM.INFO.KV_"+streams.Ops, func(msg *nats.Msg) {
		if strings.Contains(string(msg.Data), ".op.*") {
			reads.Add(1)
		}
	}))(r)
	if got := r.listInPairs(""); !slices.Equal(got, older) {
		t.Errorf("listed %v, want %v", got, older)
	}
	// The planner's sweep may read the ids too.
	if n := reads.Load(); n > 3 {
		t.Errorf("the ids were read %d times for 21 pages, want once", n)
	}

	all := slices.Concat(r.storeOperations(3), older)
	if got := r.listInPairs(all[0]); !slices.Equal(got, all[1:]) {
		t.Errorf("listed %v before a new operation, want %v", got, all[1:])
	}
	all = slices.Concat(r.storeOperations(1), all)
	if got := r.listInPairs(""); !slices.Equal(got, all) {
		t.Errorf("listed %v after another operation, want %v", got, all)
	}
}
