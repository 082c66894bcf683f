// Package plan turns the executors' inventories into an operation's fixed list
// of buckets. It does no I/O.
package plan

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// MaxGroupSize is the most executors that share a replica group.
const MaxGroupSize = 100

// Entry is one store of one executor.
type Entry struct {
	Executor string          `json:"executor"`
	Bucket   messages.Bucket `json:"bucket"`
	Group    string          `json:"group,omitempty"`
	// Hosted is set for a bucket of a hosted table. Any executor may come to lead such a bucket,
	// and Executor is only the one that led it when the plan was made.
	Hosted messages.TableID `json:"hosted,omitempty"`
}

// Nobody stands for the executor of a hosted bucket that has never had one.
const Nobody = "(none)"

// identity returns the entry without the fields that may change from one plan to the next.
func (e Entry) identity() Entry {
	e.Group = ""
	if e.Hosted != "" {
		e.Executor = ""
	}
	return e
}

// Plan is the list of an operation's buckets. It never changes once it is made.
type Plan struct {
	Entries []Entry `json:"entries"`
	// Groups returns the executors of each planned replica group, those whose
	// members lie outside the scope included.
	Groups map[string][]string `json:"groups,omitempty"`
}

// Build plans the stores that req selects.
func Build(stores []Entry, req messages.CompactRequest) (*Plan, error) {
	return build(stores, stores, req)
}

// Retry plans the entries that an earlier operation left, as they are registered now. An entry that
// is no longer registered is planned all the same, so that the user sees it fail. Only the entries
// of forgotten executors and dropped tables are left out, and leftOut counts them.
func Retry(stores []Entry, req messages.CompactRequest, left []Entry, forgotten []string) (p *Plan, leftOut int, err error) {
	missing := make(map[Entry]bool, len(left))
	for _, entry := range left {
		missing[entry.identity()] = true
	}
	var candidates []Entry
	for _, entry := range stores {
		if missing[entry.identity()] {
			delete(missing, entry.identity())
			candidates = append(candidates, entry)
		}
	}
	forgotten = slices.Sorted(slices.Values(forgotten))
	for _, entry := range left {
		if !missing[entry.identity()] || !selects(req, entry) {
			continue
		}
		if _, gone := slices.BinarySearch(forgotten, entry.Executor); gone || entry.Hosted != "" {
			leftOut++
		} else {
			candidates = append(candidates, entry)
		}
	}
	p, err = build(candidates, stores, req)
	if leftOut > 0 && errors.Is(err, store.CodeNotFound) {
		err = store.Errorf(store.CodeNotFound,
			"nothing to retry: what operation %s left (%d in all) belongs to forgotten executors or dropped tables", req.Retry, leftOut)
	}
	return p, leftOut, err
}

func selects(req messages.CompactRequest, entry Entry) bool {
	return req.Scope.Contains(entry.Bucket.Scope()) && (req.Executor == "" || req.Executor == entry.Executor)
}

// build plans the candidates that req selects. It looks for their replicas among all stores.
func build(candidates, stores []Entry, req messages.CompactRequest) (*Plan, error) {
	p := &Plan{Groups: map[string][]string{}}
	for _, entry := range candidates {
		if selects(req, entry) {
			p.Entries = append(p.Entries, entry)
			if entry.Group != "" {
				p.Groups[entry.Group] = nil
			}
		}
	}
	if len(p.Entries) == 0 {
		return nil, emptyPlanError(req, len(stores))
	}
	if len(p.Entries) > messages.MaxBuckets {
		return nil, store.Errorf(store.CodeInvalid, "the scope has %d buckets, over the limit of %d; choose a narrower one",
			len(p.Entries), messages.MaxBuckets)
	}
	slices.SortFunc(p.Entries, func(a, b Entry) int {
		return cmp.Or(a.Bucket.Compare(b.Bucket), strings.Compare(a.Executor, b.Executor))
	})
	return p, p.findPeers(stores)
}

// findPeers fills in the executors of each planned replica group.
func (p *Plan) findPeers(stores []Entry) error {
	for _, entry := range stores {
		peers, planned := p.Groups[entry.Group]
		if !planned || slices.Contains(peers, entry.Executor) {
			continue
		}
		if len(peers) == MaxGroupSize {
			return store.Errorf(store.CodeInvalid, "replica group %q spans more than %d executors; give each set of replicas its own group",
				entry.Group, MaxGroupSize)
		}
		p.Groups[entry.Group] = append(peers, entry.Executor)
	}
	for peers := range maps.Values(p.Groups) {
		slices.Sort(peers)
	}
	return nil
}

// emptyPlanError returns the error for a request that selects no store, with its likely cause.
func emptyPlanError(req messages.CompactRequest, registered int) error {
	database, table, dotted := strings.Cut(req.Scope.Database, ".")
	switch {
	case req.Retry != "":
		return store.WithRemedy(store.Errorf(store.CodeNotFound, "operation %s left no bucket on executor %q", req.Retry, req.Executor),
			store.Remedy{Kind: store.RemedyListBuckets, Subject: string(req.Retry)})
	case registered == 0:
		return store.WithRemedy(store.Errorf(store.CodeNotFound, "no executor has registered a store; start one"),
			store.Remedy{Kind: store.RemedyRegisterStore})
	case strings.ContainsAny(req.Scope.String(), "*>"):
		return store.Errorf(store.CodeInvalid, "scope %q matches nothing, and wildcards are not expanded; give an exact name, or a wider scope", req.Scope)
	case dotted && req.Scope.Table == "":
		return store.WithRemedy(store.Errorf(store.CodeNotFound, "no store matches database %q", req.Scope.Database),
			store.Remedy{Kind: store.RemedyNameTable, Subject: database + "." + table})
	case req.Executor != "":
		return store.WithRemedy(store.Errorf(store.CodeNotFound, "executor %q has no store in scope %q", req.Executor, req.Scope),
			store.Remedy{Kind: store.RemedyListExecutorStores})
	}
	return store.WithRemedy(store.Errorf(store.CodeNotFound, "no store is registered in scope %q", req.Scope),
		store.Remedy{Kind: store.RemedyListStores})
}

// Outcome is how a bucket ended. It only ever rises: a true success overrides
// a failure that was declared while its executor was out of reach.
type Outcome uint8

// These are the outcomes.
const (
	Unfinished Outcome = iota
	Failed
	Succeeded
)

// Outcomes holds the outcome of each entry of a plan.
type Outcomes []Outcome

// Note records a bucket's result. Results may be repeated, and may come in any order.
func (o Outcomes) Note(result messages.BucketStatus) {
	if result.Index < 0 || result.Index >= len(o) {
		return
	}
	outcome := Failed
	if result.State == messages.Succeeded {
		outcome = Succeeded
	}
	o[result.Index] = max(o[result.Index], outcome)
}
