package store

import "context"

// Inspector is a Store that can describe itself.
type Inspector interface {
	// Inspect describes the store and changes nothing. If exact is set, it may read all
	// content to measure the garbage.
	Inspect(ctx context.Context, exact bool) (Info, error)
}

// Engine names a kind of store.
type Engine string

// The engines.
const (
	Pebble    Engine = "pebble"
	Bolt      Engine = "bbolt"
	MergeTree Engine = "mergetree"
	Etcd      Engine = "etcd"
)

// Info describes a store as it is on disk. Sizes are bytes.
type Info struct {
	Engine Engine `json:"engine"`
	// Format is the engine's own format version.
	Format int `json:"format"`
	// Layout is the layout that most of the store's bytes have.
	Layout Layout `json:"layout"`
	// Size is what the engine's own files take, and Other what everything else
	// in the store's directory takes.
	Size  int64 `json:"size"`
	Other int64 `json:"other_bytes"`
	// Reclaimable is the garbage in Size. Exact is set when all content was
	// scanned to find it.
	Reclaimable int64 `json:"reclaimable"`
	Exact       bool  `json:"exact"`
	// InUse is set when another process has the store open. The figures are then estimates.
	InUse bool `json:"in_use,omitempty"`
	// Unmeasured is set when the garbage is unknown. Reclaimable is then 0, and a note says why.
	Unmeasured bool `json:"unmeasured,omitempty"`

	Levels []Level `json:"levels,omitempty"`
	Pages  *Pages  `json:"pages,omitempty"`
	// Members are the replicas of a store that is a whole cluster.
	Members []Member `json:"members,omitempty"`
	// Staged describes the work that has been staged for a Pebble store, if any has.
	Staged *Staging `json:"staged,omitempty"`
	// Notes say what limits these figures or a compaction.
	Notes []string `json:"notes,omitempty"`
}

// MaxTop is the most parts of a store that can be asked for.
const MaxTop = 10_000

// Part is one bbolt bucket with all that is nested in it, or the Pebble keys with one prefix.
type Part struct {
	// Name is the bucket's path, or the prefix. A backslash and any byte that is not printable
	// are written as Go escapes, and so is a slash within a bucket's name.
	Name string `json:"name"`
	// Bytes is the disk space that its live data needs, and Garbage what it takes beyond that.
	Bytes   int64 `json:"bytes"`
	Garbage int64 `json:"garbage"`
}

// Level is one level of a log-structured store.
type Level struct {
	Level  int    `json:"level"`
	Tables int    `json:"tables"`
	Size   int64  `json:"size"`
	Layout Layout `json:"layout"`
}

// Pages describes a paged file.
type Pages struct {
	Total int64 `json:"total"`
	Free  int64 `json:"free"`
	// Fill cuts the file into at most 64 equal stretches, and gives the share
	// of each, from 0 to 1, that live data takes.
	Fill []float64 `json:"fill"`
}
