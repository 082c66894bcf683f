package messages

import "time"

// These are the subjects of policies, which the leading planner serves.
const (
	SubjectPolicySet    = "tamp.api.policy.set"    // Policy, answered by PolicyStatus
	SubjectPolicyList   = "tamp.api.policy.list"   // ListPoliciesRequest, answered by ListPoliciesReply
	SubjectPolicyDelete = "tamp.api.policy.delete" // PolicyRequest, answered by itself
)

// MaxPolicies is the most policies that a cluster keeps.
const MaxPolicies = 100

// Policy starts operations on a schedule, or when there is enough garbage. It needs a Cron, a
// MinGarbage, or both.
type Policy struct {
	Name string `json:"name"`
	CompactRequest
	// Cron has five fields, or is a word such as @daily. TimeZone is an IANA name, and UTC
	// by default.
	Cron     string `json:"cron,omitempty"`
	TimeZone string `json:"tz,omitempty"`
	// Window is how long after its due time a run may start, and also when the run is stopped.
	// Without a window, a run may start until the next is due.
	Window Duration `json:"window,omitempty"`
	// Every is how often a policy without a Cron measures the garbage; an hour by default.
	Every Duration `json:"every,omitempty"`
}

// PolicyStatus is a policy, and what it has done.
type PolicyStatus struct {
	Policy
	// Due is the time of the next run or measurement.
	Due time.Time `json:"due"`
	// Waiting is why the last attempt to start or to measure failed.
	Waiting string `json:"waiting,omitempty"`
	// Runs lists the last ten runs, the newest first. Missed counts every run that was ever missed.
	Runs        []PolicyRun `json:"runs"`
	Missed      int         `json:"missed"`
	LastSuccess time.Time   `json:"last_success,omitzero"`
}

// PolicyRun is one run of a policy. It has an Operation and its State, or else, in Missed, the
// reason why it did not start.
type PolicyRun struct {
	Due       time.Time   `json:"due"`
	Operation OperationID `json:"operation,omitempty"`
	State     State       `json:"state,omitempty"`
	Missed    string      `json:"missed,omitempty"`
}

// PolicyRequest names a policy.
type PolicyRequest struct {
	Name string `json:"name"`
}

// ListPoliciesRequest asks for policies, in the order of their names.
type ListPoliciesRequest struct {
	// From is the Next of the previous page.
	From string `json:"from,omitempty"`
}

// ListPoliciesReply is a page of policies.
type ListPoliciesReply struct {
	Policies []PolicyStatus `json:"policies"`
	Next     string         `json:"next,omitempty"`
}
