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

	"github.com/tamp/tamp/pkg/client"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// How long an answer is kept: just under the time between the page's polls.
const (
	keepLive   = 900 * time.Millisecond
	keepStatus = 1900 * time.Millisecond
	keepList   = 2900 * time.Millisecond
	keepFleet  = 4900 * time.Millisecond
	keepEnded  = time.Minute
)

const (
	// statusPatience is shorter because the page takes silence there for an outage.
	statusPatience = 8 * time.Second
	patience       = 15 * time.Second

	historyLength  = 50
	bucketsPerPage = 50
)

// natsDown tells the page that the fault lies before the planner.
const natsDown store.Code = "nats_down"

// api is the JSON behind the page.
type api struct {
	client *client.Client
	cache  cache
}

// question asks the cluster, and says how long its reply stays good.
type question func(context.Context) (reply any, keep time.Duration, err error)

func (a *api) register(mux *http.ServeMux) {
	handle := func(name string, patience time.Duration, ask question) {
		mux.HandleFunc("/api/"+name, func(w http.ResponseWriter, r *http.Request) { a.serve(w, r, name, patience, ask) })
	}
	handle("status", statusPatience, a.status)
	handle("fleet", patience, func(ctx context.Context) (any, time.Duration, error) {
		fleet, err := a.client.Fleet(ctx)
		return fleet, keepFleet, err
	})
	handle("policies", patience, func(ctx context.Context) (any, time.Duration, error) {
		policies, err := first(messages.MaxPolicies, a.client.Policies(ctx))
		return policies, keepList, err
	})
	handle("history", patience, a.history)
	mux.HandleFunc("/api/operations/{id}", a.serveOperation)
	mux.HandleFunc("/api/operations/{id}/buckets/{from}", a.serveBuckets)
}

func (a *api) status(ctx context.Context) (any, time.Duration, error) {
	status, err := a.client.Status(ctx)
	for i := range status.Executors {
		status.Executors[i].Tables = nil // most of the bytes, and not shown
	}
	return status, keepStatus, err
}

func (a *api) history(ctx context.Context) (any, time.Duration, error) {
	operations, err := first(historyLength, a.client.List(ctx, messages.Scope{}))
	for i := range operations {
		op := &operations[i]
		op.Jobs, op.Errors = nil, op.Errors[:min(len(op.Errors), 1)]
	}
	return operations, keepList, err
}

type operationView struct {
	Operation messages.Operation `json:"operation"`
	Grid      messages.Grid      `json:"grid"`
	// GridError stands in for a grid that cannot be had. The record says why an
	// operation with an unreadable plan failed, so it is shown all the same.
	GridError string `json:"grid_error,omitempty"`
}

func (a *api) serveOperation(w http.ResponseWriter, r *http.Request) {
	id, err := messages.ParseOperationID(r.PathValue("id"))
	if err != nil {
		write(w, a.failure(err))
		return
	}
	a.serve(w, r, string(id), patience, func(ctx context.Context) (any, time.Duration, error) {
		op, err := a.client.Get(ctx, id)
		if err != nil {
			return nil, 0, err
		}
		// The grid is read second, so that beside an ended record it is final too.
		grid, err := a.client.Grid(ctx, id)
		view, keep := operationView{Operation: op, Grid: grid}, keepLive
		if err != nil {
			view.GridError = err.Error()
		} else if op.State.Terminal() {
			keep = keepEnded
		}
		return view, keep, nil
	})
}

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
	a.serve(w, r, fmt.Sprint(id, "/", from), patience, func(ctx context.Context) (any, time.Duration, error) {
		page, err := a.client.BucketPage(ctx, messages.BucketsRequest{ID: id, From: from, Limit: bucketsPerPage})
		return page, keepLive, err
	})
}

func (a *api) serve(w http.ResponseWriter, r *http.Request, key string, patience time.Duration, ask question) {
	if !a.client.Connected() {
		write(w, a.failure(store.CodeUnavailable))
		return
	}
	write(w, a.cache.get(r.Context(), key, func() answer {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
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

func (a *api) failure(err error) answer {
	switch {
	case errors.Is(err, store.CodeInvalid):
		return refusal(http.StatusBadRequest, store.CodeInvalid, err.Error())
	case errors.Is(err, store.CodeNotFound):
		return refusal(http.StatusNotFound, store.CodeNotFound, err.Error())
	case !a.client.Connected():
		return refusal(http.StatusServiceUnavailable, natsDown, "the console has lost its connection to NATS, and keeps trying")
	case errors.Is(err, context.DeadlineExceeded):
		return refusal(http.StatusServiceUnavailable, store.CodeUnavailable,
			"it is down or overloaded; a standby takes over within 15 seconds, or start another planner")
	case errors.Is(err, store.CodeUnavailable):
		return refusal(http.StatusServiceUnavailable, store.CodeUnavailable, err.Error())
	}
	return refusal(http.StatusBadGateway, store.CodeOf(err), err.Error())
}

func refusal(status int, code store.Code, message string) answer {
	body, _ := json.Marshal(messages.ErrorReply{Error: &messages.Error{Code: code, Message: message}}) // strings always encode
	return answer{status: status, body: body, keep: keepLive}
}

func write(w http.ResponseWriter, a answer) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) // the viewer has left
}

// first gives up to n items, and never nil, which JSON would make null.
func first[T any](n int, all iter.Seq2[T, error]) ([]T, error) {
	items := []T{}
	for item, err := range all {
		if err != nil {
			return nil, err
		}
		if items = append(items, item); len(items) == n {
			break
		}
	}
	return items, nil
}
