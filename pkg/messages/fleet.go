package messages

import (
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// SubjectFleet takes an empty request, and is answered by Fleet.
const SubjectFleet = "tamp.api.fleet"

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
