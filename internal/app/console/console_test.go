package console

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

func (r *rig) awaitCells(id messages.OperationID, cells string) (view operationView) {
	r.Helper()
	natstest.Eventually(r.T, fmt.Sprintf("the cells %.20s", cells), func() bool {
		view = operationView{}
		return r.get("operations/"+string(id), &view) == http.StatusOK && view.Grid.Cells == cells
	})
	return view
}

func TestFollowsAnOperation(t *testing.T) {
	r := newRig(t)
	release := make(chan struct{})
	r.executor("east", "orders", succeeds, fails("torn page"), waits("", release), succeeds)
	op := r.start()
	r.awaitCells(op.ID, "sfrp")

	var page messages.BucketsReply
	r.get("operations/"+string(op.ID)+"/buckets/1", &page)
	if b := page.Buckets; len(b) != 3 || b[0].Bucket != "shop.orders:1" || b[0].Error.Message != "torn page" || b[1].State != messages.Running {
		t.Errorf("the buckets from 1 are %+v, want three: one failed, one running and one more", b)
	}

	close(release)
	testutil.Value(r.client.Wait(t.Context(), op.ID))(t)
	r.awaitCells(op.ID, "sfss")
	var history []messages.Operation
	r.get("history", &history)
	if len(history) != 1 || history[0].TraceID != op.TraceID || history[0].Errors[0].Message != "torn page" {
		t.Errorf("the history is %+v, want the one operation with its trace and error", history)
	}

	// The planner keeps two operations' results at a time, and must not mix them up.
	want := map[messages.OperationID]string{op.ID: "sfss"}
	for i, cells := range []string{"sfsss", "sfssss"} {
		r.executor(fmt.Sprint("west", i), "users", succeeds)
		want[testutil.Value(r.client.Wait(t.Context(), r.start().ID))(t).ID] = cells
	}
	for range 5 {
		for id, cells := range want {
			if got := testutil.Value(r.client.Grid(t.Context(), id))(t).Cells; got != cells {
				t.Errorf("the grid of %s is %s, want %s", id, got, cells)
			}
		}
	}
}

func TestGroupsTheBucketsOfALargeOperation(t *testing.T) {
	r := newRig(t)
	r.executor("east", "a", succeeds, succeeds, succeeds, succeeds, fails("torn page"), succeeds, succeeds)
	r.executor("west", "b", slices.Repeat([]store.Store{waits("", nil)}, 2*messages.MaxGridCells)...)
	op := r.start()
	r.awaitCells(op.ID, "sfr"+strings.Repeat("p", 1333))
	testutil.Value(r.client.Cancel(t.Context(), op.ID))(t)
	if grid := r.awaitCells(op.ID, "sf"+strings.Repeat("c", 1334)).Grid; grid.Total != 4007 || grid.PerCell != 3 {
		t.Errorf("%d buckets, %d to a cell; want 4007 and 3", grid.Total, grid.PerCell)
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t)
	const unknown = "operations/01ARZ3NDEKTSV4RRFFQ69G5FAV"
	for path, want := range map[string]int{
		"operations/nonsense":        http.StatusNotFound,
		unknown:                      http.StatusNotFound,
		unknown + "/buckets/0":       http.StatusNotFound,
		unknown + "/buckets/-1":      http.StatusBadRequest,
		unknown + "/buckets/x":       http.StatusBadRequest,
		unknown + "/buckets/1000000": http.StatusBadRequest,
	} {
		var reply messages.ErrorReply
		if got := r.get(path, &reply); got != want || reply.Error.Message == "" {
			t.Errorf("%s gave %d %v, want %d", path, got, reply.Error, want)
		}
	}
	for _, path := range []string{"/", "/api/status"} {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodOptions} {
			reply := httptest.NewRecorder()
			want := http.StatusMethodNotAllowed
			if method == http.MethodGet {
				want = http.StatusOK
			}
			r.server.Config.Handler.ServeHTTP(reply, httptest.NewRequest(method, path, nil))
			if reply.Code != want || !strings.HasPrefix(reply.Header().Get("Content-Security-Policy"), "default-src 'none';") {
				t.Errorf("%s %s gave %d with %v, want %d and a content policy", method, path, reply.Code, reply.Header(), want)
			}
		}
	}
}

func TestAMissingPlannerIsReportedWithTheCommandThatStartsOne(t *testing.T) {
	t.Parallel()
	c := testutil.Value(client.New(natstest.Single(t).Connect(t)))(t)
	reply := httptest.NewRecorder()
	Handler(c).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/api/status", nil))
	const want = "start one with `tamp serve planner`"
	if reply.Code != http.StatusServiceUnavailable || !strings.Contains(reply.Body.String(), want) {
		t.Errorf("got %d %s, want 503 and the advice %q", reply.Code, reply.Body, want)
	}
}

func TestAFailedBucketIsShownWithItsRemedy(t *testing.T) {
	r := newRig(t)
	r.executor("east", "orders", job(func(context.Context, store.Request) error {
		return store.WithRemedy(store.Errorf(store.CodeUnsupported, "shrink it"), store.Remedy{Kind: store.RemedyShrinkInPlace})
	}))
	op := testutil.Value(r.client.Wait(t.Context(), r.start().ID))(t)
	view := r.awaitCells(op.ID, "f")
	var page messages.BucketsReply
	r.get("operations/"+string(op.ID)+"/buckets/0", &page)
	var history []messages.Operation
	r.get("history", &history)

	const want = "shrink it with `tamp compact PATH --in-place`"
	for place, got := range map[string]string{
		"operation": view.Operation.Errors[0].Message,
		"bucket":    page.Buckets[0].Error.Message,
		"history":   history[0].Errors[0].Message,
	} {
		if got != want {
			t.Errorf("the %s shows %q, want %q", place, got, want)
		}
	}
}

func TestViewersShareOneQuestion(t *testing.T) {
	r := newRig(t)
	r.executor("east", "orders", succeeds)
	op := testutil.Value(r.client.Wait(t.Context(), r.start().ID))(t)
	questions := testutil.Value(r.nc.SubscribeSync(messages.SubjectGrid))(t)
	var viewers sync.WaitGroup
	for range 50 {
		viewers.Go(func() {
			reply := httptest.NewRecorder()
			r.server.Config.Handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/api/operations/"+string(op.ID), nil))
			if !strings.Contains(reply.Body.String(), `"cells":"s"`) {
				t.Errorf("a viewer got %s, want one succeeded cell", reply.Body)
			}
		})
	}
	viewers.Wait()
	r.awaitCells(op.ID, "s")
	testutil.Must(t, r.nc.Flush())
	if n, _, _ := questions.Pending(); n != 1 {
		t.Errorf("51 viewers asked the planner %d times, want once", n)
	}
}

func TestCacheIsBounded(t *testing.T) {
	var c cache
	release := make(chan struct{})
	slow := func() answer {
		<-release
		return answer{status: http.StatusOK, keep: time.Hour}
	}
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	for i := range maxAnswers {
		c.get(cancelledCtx, fmt.Sprint(i), slow)
	}
	if c.join("one more", slow) != nil {
		t.Error("a question beyond the limit was asked, want it refused")
	}
	close(release)
	for i := range 3 * maxAnswers {
		if got := c.get(t.Context(), fmt.Sprint(i), slow); got.status != http.StatusOK {
			t.Fatalf("question %d got %d, want 200", i, got.status)
		}
	}
	if len(c.entries) != maxAnswers {
		t.Errorf("%d answers are kept, want %d", len(c.entries), maxAnswers)
	}
}
