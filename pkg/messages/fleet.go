package messages

import (
	"time"

	"github.com/tamp/tamp/pkg/store"
)

// SubjectFleet takes an empty request, and is answered by Fleet.
const SubjectFleet = "tamp.api.fleet"

// Fleet sums up the sizes that the executors measured in the last dry run or compaction of each
// store. Asking for it reads no store.
type Fleet struct {
	// Measured is the number of stores that Sizes adds up.
	Measured int `json:"measured"`
	Sizes
	// Top are the stores with the most to reclaim, in that order.
	Top []Measurement `json:"top"`
	// Silent is the number of executors that did not answer.
	Silent int `json:"silent,omitempty"`
}

// Sizes holds the sizes of one or more stores, in bytes. Reclaimable and Pinned are parts of Size.
type Sizes struct {
	Size        int64 `json:"size"`
	Reclaimable int64 `json:"reclaimable"`
	Pinned      int64 `json:"pinned"`
}

// Add returns the sum of s and other.
func (s Sizes) Add(other Sizes) Sizes {
	return Sizes{s.Size + other.Size, s.Reclaimable + other.Reclaimable, s.Pinned + other.Pinned}
}

// Measurement holds the sizes of one store at the time At.
type Measurement struct {
	Bucket   string    `json:"bucket"`
	Executor string    `json:"executor"`
	At       time.Time `json:"at"`
	Sizes
	// LowerBound is set when there may be much more to reclaim.
	LowerBound bool `json:"lower_bound,omitempty"`
	// InUse is set when another process had the store open, which makes the figures estimates.
	InUse bool `json:"in_use,omitempty"`
	// Info has the levels or pages, after a dry run of a store.Inspector.
	Info *store.Info `json:"info,omitempty"`
}
