package auto_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/jetstream/natstest"
	"github.com/tamp/tamp/pkg/auto"
	"github.com/tamp/tamp/pkg/store"
)

func alwaysLeading(context.Context, auto.Trigger) error { return errLeading }

// expect sends the request to the handler, and checks the status and a part of the body.
func expect(t *testing.T, s *auto.Store, r *http.Request, status int, part string) {
	t.Helper()
	w := httptest.NewRecorder()
	s.Handler().ServeHTTP(w, r)
	if w.Code != status || !strings.Contains(w.Body.String(), part) || !json.Valid(w.Body.Bytes()) {
		t.Errorf("%s %s gave %d %s, want %d with %s", r.Method, r.URL, w.Code, w.Body, status, part)
	}
}

func request(method, query string) *http.Request {
	return httptest.NewRequest(method, "http://localhost/?"+query, nil)
}

func TestHandlerCompactsARealStore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store")
	testutil.Must(t, demo.Bloat(t.Context(), demo.Bolt, path, 3000))
	want, err := demo.Read(demo.Bolt, path)
	testutil.Must(t, err)
	inner, closeStore := open(t, demo.Bolt, path)
	s, stop := start(t, inner, auto.Config{Name: "db", Veto: alwaysLeading, Request: store.Request{Verify: true}})
	natstest.Eventually(t, "Run", func() bool { return s.State().Active })
	mux := http.NewServeMux()
	mux.Handle("/admin/db", s.Handler())
	server := httptest.NewServer(mux)
	defer server.Close()
	call := func(method, query string, body any) {
		t.Helper()
		r, err := http.NewRequestWithContext(t.Context(), method, server.URL+"/admin/db?"+query, nil)
		testutil.Must(t, err)
		response, err := server.Client().Do(r)
		testutil.Must(t, err)
		testutil.Must(t, json.NewDecoder(response.Body).Decode(body))
		testutil.Must(t, response.Body.Close())
		if response.StatusCode != http.StatusOK {
			t.Fatalf("%s gave %s", method, response.Status)
		}
	}

	var result store.Result
	call(http.MethodPost, "wait=true&force=true", &result)
	if result.After > result.Before/2 || result.Digest == "" {
		t.Errorf("the result is %+v, want a verified store of half the size", result)
	}
	var state auto.State
	call(http.MethodGet, "", &state)
	if state.Name != "db" || state.Running != nil || state.LastCompaction.Result.After != result.After {
		t.Errorf("the state is %+v", state)
	}
	testutil.Must(t, closeStore())
	expect(t, s, request(http.MethodPost, "wait=true&force=true"), http.StatusServiceUnavailable, `"code":"closed"`)
	stop()
	if got, err := demo.Read(demo.Bolt, path); err != nil || got != want {
		t.Errorf("the content is %v (%v), want %v", got, err, want)
	}
}

func TestHandlerRefusesWithoutCallingTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := &fake{}
		s, _ := start(t, inner, auto.Config{Veto: alwaysLeading, Window: night})
		synctest.Wait()
		for _, query := range []string{"mode=optimize", "wait", "wait=yes", "wait=true&wait=false", "wait=%zz", "force=true;wait=true"} {
			expect(t, s, request(http.MethodPost, query), http.StatusBadRequest, `"code":"invalid"`)
		}
		expect(t, s, request(http.MethodGet, "wait=true"), http.StatusBadRequest, "no parameter")
		expect(t, s, httptest.NewRequest(http.MethodPost, "/", strings.NewReader("wait=true")), http.StatusBadRequest, "has a body")
		expect(t, s, request(http.MethodPut, ""), http.StatusMethodNotAllowed, "use GET, POST or DELETE")
		for _, method := range []string{http.MethodPost, http.MethodDelete} {
			crossOrigin := request(method, "force=true")
			crossOrigin.Header.Set("Sec-Fetch-Site", "cross-site")
			expect(t, s, crossOrigin, http.StatusForbidden, `"code":"permission"`)
		}
		expect(t, s, request(http.MethodDelete, ""), http.StatusConflict, `"code":"not_found"`)
		expect(t, s, request(http.MethodPost, "force=false"), http.StatusConflict, "this node leads")
		expect(t, s, request(http.MethodGet, ""), http.StatusOK, `"reason":"veto","detail":"this node leads"},"window_open":false,"next_opening":"2000-01-01T02:00:00Z"`)
		if len(inner.calls) > 0 {
			t.Errorf("the store was called: %v", inner.calls)
		}
	})
}

func TestHandlerStartsShowsAndCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Neither the gate nor the window would allow this compaction, and it outlasts the window.
		s, _ := start(t, cancellable{&fake{live: 400, work: 9 * time.Hour}}, auto.Config{Window: night, Jitter: time.Hour})
		synctest.Wait()
		expect(t, s, request(http.MethodPost, ""), http.StatusAccepted, `"running":{"trigger":"request"`)
		time.Sleep(6 * time.Hour)
		expect(t, s, request(http.MethodGet, ""), http.StatusOK, `"progress":{"phase":"compact","done":1,"total":4}},"last_estimate":{"time"`)
		expect(t, s, request(http.MethodPost, "force=true"), http.StatusConflict, `"reason":"busy"`)
		expect(t, s, request(http.MethodDelete, ""), http.StatusAccepted, "")
		time.Sleep(time.Minute)
		expect(t, s, request(http.MethodGet, ""), http.StatusOK, `a DELETE request cancelled the compaction","code":"cancelled"`)

		var progress store.Progress
		done := make(chan error)
		go func() {
			_, err := s.Compact(t.Context(), store.Request{OnProgress: func(p store.Progress) { progress = p }})
			done <- err
		}()
		synctest.Wait()
		expect(t, s, request(http.MethodDelete, ""), http.StatusConflict, "cancels no other")
		testutil.Must(t, <-done)
		if progress.Total != 4 {
			t.Errorf("the caller of Compact saw the progress %+v", progress)
		}
	})
}

func TestHandlerWaitReportsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, &fake{work: time.Second, errCompact: &store.NoSpaceError{}}, auto.Config{})
		synctest.Wait()
		expect(t, s, request(http.MethodPost, "wait=true"), http.StatusInsufficientStorage, `"code":"no_space"`)
	})
}

// The test also fails if a goroutine is left, because synctest waits for them all.
func TestHandlerCompactionOutlivesItsRequestButNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, stop := start(t, cancellable{&fake{work: time.Hour}}, auto.Config{})
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect(t, s, request(http.MethodPost, "wait=true").WithContext(ctx), http.StatusServiceUnavailable, "use GET")
		time.Sleep(time.Minute)
		if s.State().Running == nil {
			t.Error("the compaction ended with its request")
		}
		stop()
		if state := s.State(); state.Active || state.Running != nil || state.LastCompaction.Code != store.CodeCancelled {
			t.Errorf("after Run the state is %+v", state)
		}
		expect(t, s, request(http.MethodPost, "force=true"), http.StatusServiceUnavailable, "must call Run")
	})
}

func TestHandlerStartsOneOfManyConcurrentRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := &fake{work: time.Minute}
		s, stop := start(t, inner, auto.Config{Veto: func(context.Context, auto.Trigger) error {
			time.Sleep(time.Second)
			return nil
		}})
		synctest.Wait()
		for range 10 {
			go s.Handler().ServeHTTP(httptest.NewRecorder(), request(http.MethodPost, ""))
		}
		time.Sleep(2 * time.Second)
		stop()
		if len(inner.calls) != 1 {
			t.Errorf("the calls are %v, want one compaction", inner.calls)
		}
	})
}
