package store

// defaultBudgetShare is the share of a store's size that its staged work may take by default.
const defaultBudgetShare = 0.1

// Budget limits the extra disk space that a store's staged work takes. Set at most one field. The
// zero Budget is a tenth of the store. Staged work never takes more than half of the free space.
type Budget struct {
	Bytes int64
	// Share is a share of the store's size, from 0 to 1.
	Share float64
}

// Of returns the budget in bytes for a store of the given size.
func (b Budget) Of(size int64) int64 {
	switch {
	case b.Bytes > 0:
		return b.Bytes
	case b.Share > 0:
		return int64(b.Share * float64(size))
	}
	return int64(defaultBudgetShare * float64(size))
}

// StageRequest describes the staging of a Pebble store: writing smaller replacements for its
// tables while its owner runs, to be applied while the owner is stopped.
type StageRequest struct {
	Budget Budget
	// StagedElsewhere is what other stores have staged. It counts against a budget in bytes, and
	// against the half of the free space.
	StagedElsewhere int64
	// Rate limits the bytes written per second. Zero means no limit.
	Rate int64
	// DryRun reads the store, and writes nothing.
	DryRun bool
	// OnProgress is as in Request.
	OnProgress func(Progress)
}

// Staging describes a store's staged work, or the part of it that has been applied. Sizes are bytes.
type Staging struct {
	// Size is that of the store's own files, without the staged ones.
	Size int64 `json:"size"`
	// Tables is the number of tables that are replaced or dropped, and Frees what that gives back.
	Tables int   `json:"tables"`
	Frees  int64 `json:"frees"`
	// Staged is the disk space that the staged files take.
	Staged int64 `json:"staged"`
	// Budget, Written and Left describe one run of staging. Left is the garbage that it found
	// worth rewriting and did not take.
	Budget  int64 `json:"budget,omitempty"`
	Written int64 `json:"written,omitempty"`
	Left    int64 `json:"left,omitempty"`
	// Stale is why none of the staged work can be applied, or empty.
	Stale string `json:"stale,omitempty"`
	// Digest is the digest of all content, if an apply was asked to verify it.
	Digest string   `json:"digest,omitempty"`
	Notes  []string `json:"notes,omitempty"`
	// Replaced holds the numbers of the table files that an apply has made obsolete.
	Replaced []uint64 `json:"-"`
}
