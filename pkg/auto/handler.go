package auto

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/tamp/tamp/pkg/store"
)

// Handler returns a handler that shows the State and starts compactions. It ignores the
// request's path, so it can be mounted anywhere. Every answer is JSON.
//
//   - GET answers with the State, and does not read the store.
//   - POST starts a compaction with Config.Request, and answers 202 with the State. It
//     answers 409 if a compaction is running or the veto refuses. The window, the jitter and
//     the gate do not apply. The parameter force=true overrides the veto, and wait=true
//     delays the answer until the end, when it is 200 with the store.Result or an error.
//   - DELETE cancels the compaction that POST started, and answers 202, or 409 if there is none.
//
// The compaction goes on if the client disconnects, and is cancelled when Run's context
// ends. While Run is not running, POST answers 503 and starts nothing.
//
// The handler has no login: serve it on a private address, or behind your own. It refuses
// a POST or DELETE that a browser sends from another origin.
func (s *Store) Handler() http.Handler {
	return &handler{store: s, crossOrigin: http.NewCrossOriginProtection()}
}

type handler struct {
	store       *Store
	crossOrigin *http.CrossOriginProtection
}

// errorBody is the body of every answer that is not a success.
type errorBody struct {
	Error string     `json:"error"`
	Code  store.Code `json:"code"`
	// Reason is set if a POST was declined.
	Reason Reason `json:"reason,omitempty"`
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	switch r.Method {
	case http.MethodGet, http.MethodDelete:
	case http.MethodPost:
		allowed = []string{"force", "wait"}
	default:
		w.Header().Set("Allow", "GET, POST, DELETE")
		writeError(w, http.StatusMethodNotAllowed, store.Errorf(store.CodeInvalid, "the method %s is not allowed; use GET, POST or DELETE", r.Method))
		return
	}
	if err := h.crossOrigin.Check(r); err != nil {
		writeError(w, http.StatusForbidden, store.Errorf(store.CodePermission, "%w; send it from the same origin, or without a browser", err))
		return
	}
	params, err := parseParams(r, allowed)
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
		return
	}
	switch r.Method {
	case http.MethodPost:
		h.start(w, r, params)
	case http.MethodDelete:
		h.cancel(w)
	default:
		writeJSON(w, http.StatusOK, h.store.State())
	}
}

func (h *handler) start(w http.ResponseWriter, r *http.Request, params map[string]bool) {
	started, decision, err := h.store.startHandlerJob(r.Context(), params["force"])
	switch {
	case err != nil:
		writeError(w, statusOf(err), err)
	case decision.Declined():
		h.store.recordDecline(r.Context(), TriggerRequest, decision)
		body := errorBody{Error: decision.Detail, Code: store.CodeBusy, Reason: decision.Reason}
		if decision.Reason == ReasonVeto {
			body.Error += "; try again later, or override the veto with force=true"
		}
		writeJSON(w, http.StatusConflict, body)
	case params["wait"]:
		writeOutcome(w, r, started)
	default:
		writeJSON(w, http.StatusAccepted, h.store.State())
	}
}

func (h *handler) cancel(w http.ResponseWriter) {
	if !h.store.cancelHandlerJob() {
		writeError(w, http.StatusConflict, store.Errorf(store.CodeNotFound, "no compaction that a POST started is running, and DELETE cancels no other"))
		return
	}
	writeJSON(w, http.StatusAccepted, h.store.State())
}

// parseParams reads the query, in which each allowed name may be true or false. It refuses a
// body, because a parameter sent there would otherwise be ignored without a word.
func parseParams(r *http.Request, allowed []string) (map[string]bool, error) {
	if r.Body != nil {
		if n, _ := io.CopyN(io.Discard, r.Body, 1); n > 0 {
			return nil, store.Errorf(store.CodeInvalid, "the request has a body; send none, and put parameters in the URL, as in ?wait=true")
		}
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, store.Errorf(store.CodeInvalid, "the query is malformed: %w; write it like ?force=true&wait=true", err)
	}
	params := map[string]bool{}
	for name, values := range query {
		switch {
		case !slices.Contains(allowed, name):
			return nil, store.Errorf(store.CodeInvalid, "%s has no parameter %q; POST takes force and wait, and the other methods take none", r.Method, name)
		case len(values) > 1:
			return nil, store.Errorf(store.CodeInvalid, "the parameter %s is given %d times; give it once", name, len(values))
		case values[0] != "true" && values[0] != "false":
			return nil, store.Errorf(store.CodeInvalid, "the parameter %s is %q; use true or false", name, values[0])
		}
		params[name] = values[0] == "true"
	}
	return params, nil
}

// writeOutcome waits for the compaction and answers with its result or its error.
func writeOutcome(w http.ResponseWriter, r *http.Request, started *handlerJob) {
	select {
	case <-started.done:
		if started.err != nil {
			writeError(w, statusOf(started.err), started.err)
			return
		}
		writeJSON(w, http.StatusOK, started.result)
	case <-r.Context().Done():
		// The client may still be there if the server ended the context, and must not see a 200.
		writeError(w, http.StatusServiceUnavailable,
			store.Errorf(store.CodeUnavailable, "the request ended before the compaction did; use GET to see the outcome"))
	}
}

// statusOf returns the HTTP status for a compaction that failed or could not start.
func statusOf(err error) int {
	switch store.CodeOf(err) {
	case store.CodeBusy, store.CodeCancelled:
		return http.StatusConflict
	case store.CodeClosed, store.CodeUnavailable:
		return http.StatusServiceUnavailable
	case store.CodeNoSpace:
		return http.StatusInsufficientStorage
	default:
		return http.StatusInternalServerError
	}
}

func writeError(w http.ResponseWriter, status int, err error) {
	writeJSON(w, status, errorBody{Error: err.Error(), Code: store.CodeOf(err)})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // A failure means that the client has gone.
}
