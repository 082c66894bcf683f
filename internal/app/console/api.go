package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strconv"
	"time"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// These say how long each kind of answer is cached. For data that can change, that is
// just under the time between two polls of the page.
const (
	keepLive   = 900 * time.Millisecond
	keepStatus = 1900 * time.Millisecond
	keepList   = 2900 * time.Millisecond
	keepFleet  = 4900 * time.Millisecond
	keepTable  = 4900 * time.Millisecond
	keepEnded  = time.Minute
)

const (
	// statusTimeout is shorter than queryTimeout, because the page reports an outage when
	// the status does not arrive.
	statusTimeout = 8 * time.Second
	queryTimeout  = 15 * time.Second

	historyLength  = 50
	bucketsPerPage = 50
)

// natsDown is the error code that tells the page that NATS is unreachable, and not only
// the planner.
const natsDown store.Code = "nats_down"

// api serves the JSON that the page polls, in internal/app/console/assets/source.js. It
// asks the cluster through pkg/client, whose requests cross NATS to the planner in
// services/planner.
type api struct {
	client *client.Client
	cache  cache
}

// adviser words the remedy of an error as the command line does. Its commands name no server,
// because the console does not know how a viewer reaches NATS.
var adviser = advice.Adviser{ServerArgument: func() string { return "" }}

// messageOf returns the text of err with its remedy worded.
func messageOf(err error) string { return adviser.Advise(err.Error(), store.RemedyOf(err)) }

// query asks the cluster for something, and returns the reply and how long it may be
// cached.
type query func(context.Context) (reply any, keep time.Duration, err error)

// register adds the routes under /api/ to mux.
func (a *api) register(mux *http.ServeMux) {
	handle := func(name string, timeout time.Duration, ask query) {
		mux.HandleFunc("/api/"+name, func(w http.ResponseWriter, r *http.Request) { a.serve(w, r, name, timeout, ask) })
	}
	handle("status", statusTimeout, a.status)
	handle("fleet", queryTimeout, func(ctx context.Context) (any, time.Duration, error) {
		fleet, err := a.client.Fleet(ctx)
		return fleet, keepFleet, err
	})
	handle("policies", queryTimeout, func(ctx context.Context) (any, time.Duration, error) {
		policies, err := first(messages.MaxPolicies, a.client.Policies(ctx))
		return policies, keepList, err
	})
	handle("history", queryTimeout, a.history)
	handle("tables", queryTimeout, a.tables)
	mux.HandleFunc("/api/table", a.serveTable)
	mux.HandleFunc("/api/operations/{id}", a.serveOperation)
	mux.HandleFunc("/api/operations/{id}/buckets/{from}", a.serveBuckets)
}

func (a *api) status(ctx context.Context) (any, time.Duration, error) {
	status, err := a.client.Status(ctx)
	for i := range status.Executors {
		status.Executors[i].Tables = nil // They are most of the reply, and the page does not show them.
	}
	return status, keepStatus, err
}

// history returns the latest operations, each without its jobs and with only its first
// error.
func (a *api) history(ctx context.Context) (any, time.Duration, error) {
	operations, err := first(historyLength, a.client.List(ctx, messages.Scope{}))
	for i := range operations {
		op := &operations[i]
		op.Jobs = nil
		op.Errors = op.Errors[:min(len(op.Errors), 1)]
		*op = adviser.AdvisedOperation(*op)
	}
	return operations, keepList, err
}

// operationView is the reply that describes one operation.
type operationView struct {
	Operation messages.Operation `json:"operation"`
	Grid      messages.Grid      `json:"grid"`
	// GridError is set instead of Grid if the grid cannot be read. The operation is still
	// shown, because its record says why an operation with an unreadable plan failed.
	GridError string `json:"grid_error,omitempty"`
}

// serveOperation replies with an operation's record and grid.
func (a *api) serveOperation(w http.ResponseWriter, r *http.Request) {
	id, err := messages.ParseOperationID(r.PathValue("id"))
	if err != nil {
		write(w, a.failure(err))
		return
	}
	a.serve(w, r, string(id), queryTimeout, func(ctx context.Context) (any, time.Duration, error) {
		op, err := a.client.Get(ctx, id)
		if err != nil {
			return nil, 0, err
		}
		// The grid is read after the record, so that it is final if the record has ended.
		grid, err := a.client.Grid(ctx, id)
		view := operationView{Operation: adviser.AdvisedOperation(op), Grid: grid}
		keep := keepLive
		if err != nil {
			view.GridError = messageOf(err)
		} else if op.State.Terminal() {
			keep = keepEnded
		}
		return view, keep, nil
	})
}

// serveBuckets replies with one page of an operation's buckets.
func (a *api) serveBuckets(w http.ResponseWriter, r *http.Request) {
	id, err := messages.ParseOperationID(r.PathValue("id"))
	from, errFrom := strconv.Atoi(r.PathValue("from"))
	if errFrom != nil || from < 0 || from >= messages.MaxBuckets {
		err = store.Errorf(store.CodeInvalid, "%.20q is not a bucket's index; use 0 to %d", r.PathValue("from"), messages.MaxBuckets-1)
	}
	if err != nil {
		write(w, a.failure(err))
		return
	}
	a.serve(w, r, fmt.Sprint(id, "/", from), queryTimeout, func(ctx context.Context) (any, time.Duration, error) {
		page, err := a.client.BucketPage(ctx, messages.BucketsRequest{ID: id, From: from, Limit: bucketsPerPage})
		for i, bucket := range page.Buckets {
			if bucket.Error != nil {
				page.Buckets[i].Error = adviser.ErrorOf(bucket.Error)
			}
		}
		return page, keepLive, err
	})
}

// serve replies with the answer that is cached under key, and runs ask if there is none.
// The query does not use the request's context, because other viewers may be waiting for
// it.
func (a *api) serve(w http.ResponseWriter, r *http.Request, key string, timeout time.Duration, ask query) {
	if !a.client.Connected() {
		write(w, a.failure(store.CodeUnavailable))
		return
	}
	write(w, a.cache.get(r.Context(), key, func() answer {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		reply, keep, err := ask(ctx)
		if err != nil {
			return a.failure(err)
		}
		body, err := json.Marshal(reply)
		if err != nil {
			return a.failure(err)
		}
		return answer{status: http.StatusOK, body: body, keep: keep}
	}))
}

// failure turns an error into the HTTP status and message that the page shows.
func (a *api) failure(err error) answer {
	switch {
	case errors.Is(err, store.CodeInvalid):
		return errorAnswer(http.StatusBadRequest, store.CodeInvalid, messageOf(err))
	case errors.Is(err, store.CodeNotFound):
		return errorAnswer(http.StatusNotFound, store.CodeNotFound, messageOf(err))
	case !a.client.Connected():
		return errorAnswer(http.StatusServiceUnavailable, natsDown, "the console has lost its connection to NATS, and keeps trying")
	case errors.Is(err, context.DeadlineExceeded):
		return errorAnswer(http.StatusServiceUnavailable, store.CodeUnavailable,
			"it is down or overloaded; a standby takes over within 15 seconds, or start another planner")
	case errors.Is(err, store.CodeUnavailable):
		return errorAnswer(http.StatusServiceUnavailable, store.CodeUnavailable, messageOf(err))
	}
	return errorAnswer(http.StatusBadGateway, store.CodeOf(err), messageOf(err))
}

// errorAnswer returns an answer whose body has the same form as an error of the NATS API.
func errorAnswer(status int, code store.Code, message string) answer {
	body, _ := json.Marshal(messages.ErrorReply{Error: &messages.Error{Code: code, Message: message}}) // strings always encode
	return answer{status: status, body: body, keep: keepLive}
}

func write(w http.ResponseWriter, a answer) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) // An error means that the viewer has left.
}

// first returns up to n items. The slice is never nil, which JSON would encode as null.
func first[T any](n int, all iter.Seq2[T, error]) ([]T, error) {
	items := []T{}
	for item, err := range all {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
		if len(items) == n {
			break
		}
	}
	return items, nil
}
