package messages

import (
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// SubjectFleet takes an empty request, and is answered by Fleet.
const SubjectFleet = "tamp.api.fleet"

// SurveySubject is where an executor answers a Survey.
func SurveySubject(executor string) string { return "tamp.survey." + Token(executor) }

// Survey asks an executor to estimate a bucket or, without one, for its Fleet.
type Survey struct {
	Bucket     Bucket       `json:"bucket"`
	Hosted     TableID      `json:"hosted,omitempty"`
	Mode       store.Mode   `json:"mode"`
	Layout     store.Layout `json:"layout"`
	MinGarbage float64      `json:"min_garbage,omitempty"`
}

// SurveyReply has one field set, or none while the estimate is still being made. It is
// given up unless the Survey is repeated within a few seconds.
type SurveyReply struct {
	Estimate *store.Estimate `json:"estimate,omitempty"`
	Fleet    *Fleet          `json:"fleet,omitempty"`
	Error    *Error          `json:"error,omitempty"`
}

// Fleet is what the executors remember of their stores, from the last dry run or
// compaction of each. Asking for it reads no store.
type Fleet struct {
	// Measured is the number of stores that Sizes adds up.
	Measured int `json:"measured"`
	Sizes
	// Top are the stores with the most to reclaim, in that order.
	Top []Measurement `json:"top"`
	// Silent is the number of executors that did not answer.
	Silent int `json:"silent,omitempty"`
}

// Sizes are bytes. The last two are parts of the first.
type Sizes struct {
	Size        int64 `json:"size"`
	Reclaimable int64 `json:"reclaimable"`
	Pinned      int64 `json:"pinned"`
}

// Add gives the sum.
func (s Sizes) Add(other Sizes) Sizes {
	return Sizes{s.Size + other.Size, s.Reclaimable + other.Reclaimable, s.Pinned + other.Pinned}
}

// Measurement is one store, as it was.
type Measurement struct {
	Bucket   string    `json:"bucket"`
	Executor string    `json:"executor"`
	At       time.Time `json:"at"`
	Sizes
	// LowerBound is set when there may be much more to reclaim.
	LowerBound bool `json:"lower_bound,omitempty"`
	// Info has the levels or pages, after a dry run of a store.Inspector.
	Info *store.Info `json:"info,omitempty"`
}
