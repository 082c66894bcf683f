package store

import "time"

// Member is one replica of a store that is a whole cluster, as an etcd cluster is. Sizes
// are bytes.
type Member struct {
	Name string `json:"name"`
	// ID is the member's id in hexadecimal, as etcdctl prints it.
	ID      string `json:"id"`
	Version string `json:"version,omitempty"`
	// Leader is set for the member that led when the call began.
	Leader bool `json:"leader,omitempty"`
	// Learner is set for a member without a vote. Its sizes are not part of the store's.
	Learner bool `json:"learner,omitempty"`
	// Size is the length of the member's file before any job, and Reclaimable is the
	// garbage in it.
	Size        int64 `json:"size"`
	Reclaimable int64 `json:"reclaimable"`
	// Quota is the size at which the member refuses writes. It is 0 if that is unknown, or
	// if there is no limit.
	Quota int64 `json:"quota,omitempty"`
	// Alarm names an alarm that is raised for the member when the call ends, such as NOSPACE.
	Alarm string `json:"alarm,omitempty"`
	// After is the length of the file once a job has dealt with the member, and 0 until then.
	After int64 `json:"after,omitempty"`
	// Pause is how long the member answered no client while it was compacted.
	Pause time.Duration `json:"pause_ns,omitempty"`
	// Skipped is why a job left the member alone, or would do so.
	Skipped string `json:"skipped,omitempty"`
}
