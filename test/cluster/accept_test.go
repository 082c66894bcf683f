package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
	"github.com/tamp/tamp/services/executor"
	"github.com/tamp/tamp/services/planner"
	"github.com/tamp/tamp/services/tracker"
)

func TestScopesGiveOrderedPlansAndAreListed(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.startControlPlane()
		at := func(database, table, partition, name string) *fakeStore {
			return &fakeStore{bucket: executor.Bucket{Database: database, Table: table, Partition: partition, Name: name}}
		}
		r.executor(named("a.* >ü"), at("shop", "orders", "eu", "10"), at("shop", "orders", "us", "1"), at("a.b > *", "t", "", "/x y"))
		r.executor(named("b"), at("shop", "orders", "eu", "2"), at("shop", "users", "", "0"))
		var ids []messages.OperationID
		for _, c := range []struct {
			scope messages.Scope
			want  string
		}{
			{messages.Scope{Database: "shop", Table: "orders", Partition: "eu"}, "shop.orders.eu:2|shop.orders.eu:10"},
			{messages.Scope{Database: "shop", Table: "orders"}, "shop.orders.eu:2|shop.orders.eu:10|shop.orders.us:1"},
			{messages.Scope{Database: "shop", Table: "users"}, "shop.users:0"},
			{messages.Scope{Database: "a.b > *"}, "a.b > *.t:/x y"},
			{messages.Scope{Cluster: true}, "a.b > *.t:/x y|shop.orders.eu:2|shop.orders.eu:10|shop.orders.us:1|shop.users:0"},
		} {
			id := r.start(messages.CompactRequest{Scope: c.scope})
			r.wantSuccess(id, strings.Count(c.want, "|")+1)
			var names []string
			for _, status := range r.buckets(id) {
				names = append(names, status.Bucket)
			}
			if got := strings.Join(names, "|"); got != c.want {
				r.Errorf("plan of %s: got %s, want %s", c.scope, got, c.want)
			}
			ids = append(ids, id)
		}

		var listed []messages.OperationID
		for op, err := range r.client.List(r.Context(), messages.Scope{Database: "shop", Table: "orders"}) {
			r.check(err)
			listed = append(listed, op.ID)
		}
		if want := []messages.OperationID{ids[4], ids[1], ids[0]}; !slices.Equal(listed, want) {
			r.Errorf("listed %v, want %v", listed, want)
		}
		var page messages.ListReply
		r.check(json.Unmarshal(r.request(messages.SubjectList, `{"limit":2,"before":"`+string(ids[3])+`"}`).Data, &page))
		if len(page.Operations) != 2 || page.Operations[0].ID != ids[2] || page.Next != ids[1] {
			r.Errorf("got page %+v, want two operations from the third on, and the second as the next", page)
		}
	})
}

func (r *rig) request(subject, body string) *nats.Msg {
	r.Helper()
	return testutil.Value(r.nc.Request(subject, []byte(body), time.Minute))(r)
}

func TestBadRequestsAreRefusedWhole(t *testing.T) {
	r := singleNodeRig(t)
	stores := fakeStores("orders", 1)
	r.executor(named("a"), stores...)
	for _, c := range []struct {
		subject, body string
		code          store.Code
		says          string
	}{
		{"compact", ``, store.CodeInvalid, "scope is empty"},
		{"compact", `{"scope":{"cluster":false}}`, store.CodeInvalid, "scope is empty"},
		{"compact", `{"scope":{"database":"*"}}`, store.CodeInvalid, "wildcard"},
		{"compact", `{"scope":{"database":"sh*"}}`, store.CodeInvalid, "wildcard"},
		{"compact", `{"scope":{"database":"shop","table":">"}}`, store.CodeInvalid, "wildcard"},
		{"compact", `{"scope":{"database":"shop","table":"nope"}}`, store.CodeNotFound, "shop.nope"},
		{"compact", `{"scope":{"table":"orders"}}`, store.CodeInvalid, "no database"},
		{"compact", `{"scope":{"cluster":true,"database":"shop"}}`, store.CodeInvalid, "choose one"},
		{"compact", `{"scope":{"cluster":true},"layout":{}}`, store.CodeInvalid, `"layout"`},
		{"compact", `{"scope":{"cluster":true},"id":"x"}`, store.CodeInvalid, `"id"`},
		{"compact", `{"scope":{"database":"shop","tabel":"x"}}`, store.CodeInvalid, `"tabel"`},
		{"compact", `{"scope":{"cluster":true},"mode":"shrink"}`, store.CodeInvalid, "use reclaim"},
		{"compact", `{"scope":{"cluster":true},"timeout":"soon"}`, store.CodeInvalid, "not a duration"},
		{"compact", `{"scope":{"cluster":true},"parallel":-1}`, store.CodeInvalid, "out of range"},
		{"compact", `{"scope":{"cluster":true},"executor":"b"}`, store.CodeNotFound, `executor "b"`},
		{"compact", `{"scope":"shop"}`, store.CodeInvalid, `"scope"`},
		{"compact", `{"scope":{"cluster":true}} {}`, store.CodeInvalid, "follows"},
		{"compact", strings.Repeat("[", 70_000), store.CodeInvalid, "limit"},
		{"get", `{}`, store.CodeInvalid, `"id"`},
		{"get", `{"id":"op.>"}`, store.CodeNotFound, "26 letters"},
		{"cancel", `{"id":"01ARZ3NDEKTSV4RRFFQ69G5FAV"}`, store.CodeNotFound, "expired"},
		{"forget", `{"executor":"a"}`, store.CodeInvalid, "stop it first"},
	} {
		reply := r.request("tamp.api."+c.subject, c.body)
		var body messages.ErrorReply
		r.check(json.Unmarshal(reply.Data, &body))
		if body.Error == nil || body.Error.Code != c.code || !strings.Contains(body.Error.Message, c.says) ||
			reply.Header.Get(micro.ErrorCodeHeader) != string(c.code) {
			t.Errorf("%s %.60s: got %s, want %s naming %s", c.subject, c.body, reply.Data, c.code, c.says)
		}
	}
	for op, err := range r.client.List(t.Context(), messages.Scope{}) {
		t.Errorf("a refused request left %+v (%v), want no operation", op, err)
	}
}

func TestMsgpackRequestGetsMsgpackReply(t *testing.T) {
	r := singleNodeRig(t)
	r.executor(named("a"), fakeStores("orders", 2)...)
	var reply struct {
		ID      string `msgpack:"id"`
		Mode    string `msgpack:"mode"`
		Buckets struct {
			Total int `msgpack:"total"`
		} `msgpack:"buckets"`
		Error struct {
			Code string `msgpack:"code"`
		} `msgpack:"error"`
	}
	ask := func(body []byte) {
		msg := &nats.Msg{Subject: messages.SubjectCompact, Data: body, Header: nats.Header{"content-type": {messages.ContentTypeMsgpack}}}
		r.check(msgpack.Unmarshal(testutil.Value(r.nc.RequestMsg(msg, time.Minute))(r).Data, &reply))
	}
	ask([]byte{0xdd, 0xff, 0xff, 0xff, 0xff})
	if reply.Error.Code != "invalid" {
		t.Fatalf("an array of 4 billion elements got %+v, want the code invalid", reply)
	}
	ask(testutil.Value(msgpack.Marshal(map[string]any{"mode": "Optimize", "scope": map[string]string{"database": "shop"}}))(r))
	if reply.Mode != "optimize" || reply.Buckets.Total != 2 {
		t.Fatalf("got %+v, want the mode optimize and 2 buckets", reply)
	}
	r.wantSuccess(messages.OperationID(reply.ID), 2)
}

func TestOneOfRacingRequestsWinsAndItsRepeatGetsIt(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.planner(planner.Config{})
		r.startControlPlane()
		stores := fakeStores("orders", 1)
		release := stores[0].hold()
		r.executor(named("a"), stores...)

		ops := make([]messages.Operation, 8)
		errs := make([]error, 8)
		var racers sync.WaitGroup
		for i := range ops {
			racers.Go(func() {
				ops[i], errs[i] = r.client.Compact(r.Context(), messages.CompactRequest{Scope: everything.Scope, Parallel: i + 1})
			})
		}
		racers.Wait()
		winner := slices.Index(errs, nil)
		if winner < 0 {
			r.Fatalf("the requests gave %v, want one to be accepted", errs)
		}
		id := ops[winner].ID
		for i, err := range errs {
			if i != winner && r.wantRefusal(err, store.CodeBusy).Operation != id {
				r.Errorf("got %v, want a refusal that names %s", err, id)
			}
		}
		spelledOut := messages.CompactRequest{
			Scope: everything.Scope, Parallel: winner + 1, Mode: store.Reclaim, Timeout: messages.Duration(24 * time.Hour),
		}
		if again := r.start(spelledOut); again != id {
			r.Errorf("the same request got %s, want %s", again, id)
		}
		release()
		r.wantSuccess(id, 1)
		r.wantCompactedOnce(stores...)
	})
}

func TestPlanLayoutAndDeadlineAreBoundAtSubmission(t *testing.T) {
	onBoth(t, func(r *rig) {
		bound := store.Layout{Compression: store.Zstd, BloomBits: 10}
		first := r.planner(planner.Config{Layout: bound})
		r.tracker(tracker.Config{})
		r.awaitPlanner()
		stores := fakeStores("orders", 3)
		release := stores[0].hold()
		seen := make(chan store.Request, 8)
		stores[1].job = func(_ context.Context, req store.Request) error {
			seen <- req
			return nil
		}
		a := r.executor(named("a"), stores[:2]...)
		op := testutil.Value(r.client.Compact(r.Context(), messages.CompactRequest{Scope: everything.Scope, Mode: store.Migrate, Rate: 7, Verify: true}))(r)
		r.awaitStart(stores[0], 1)

		r.check(a.Add(stores[2].bucket, stores[2]))
		r.check(a.WaitReady(r.Context()))
		first.stop()
		r.planner(planner.Config{Layout: store.Layout{Compression: store.Snappy}})
		release()
		end := r.wantSuccess(op.ID, 2)
		if req := <-seen; req.Layout != bound || req.Mode != store.Migrate || req.Rate != 7 || !req.Verify {
			r.Errorf("the store got %+v, want the planner's layout, migrate, a rate of 7 and verification", req)
		}
		if !end.Deadline.Equal(op.Created.Add(24*time.Hour)) || stores[2].started.Load() != 0 {
			r.Errorf("the operation changed: %+v, want its deadline of 24 hours, and the third store not started", end)
		}
	})
}

func TestARepeatDoesNotAttachToAStoppingOperation(t *testing.T) {
	r := singleNodeRig(t)
	stores := fakeStores("orders", 1)
	defer stores[0].holdIgnoringCancel()()
	r.executor(named("a"), stores...)
	id := r.start(everything)
	r.awaitStart(stores[0], 1)
	testutil.Value(r.client.Cancel(r.Context(), id))(r)
	r.awaitRecord(id, "the stop", func(op messages.Operation) bool { return op.State == messages.Stopping })
	_, err := r.client.Compact(r.Context(), everything)
	r.wantRefusal(err, store.CodeBusy)
}
