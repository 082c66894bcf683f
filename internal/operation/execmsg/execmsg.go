// Package execmsg defines the messages that services send straight to an executor, outside any
// stream. Each may be lost. They are encoded with messages.Encode, and follow the same rule of
// compatibility as the messages of that package.
package execmsg

import (
	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// NoticeSubject returns the subject on which an executor receives a Notice.
func NoticeSubject(executor string) string { return "tamp.notice." + text.Token(executor) }

// ProbeSubject returns the subject on which an executor answers a Probe.
func ProbeSubject(executor string) string { return "tamp.probe." + text.Token(executor) }

// SurveySubject returns the subject on which an executor answers a Survey.
func SurveySubject(executor string) string { return "tamp.survey." + text.Token(executor) }

// Verdict is what the record says of a claim.
type Verdict string

// These are the verdicts.
const (
	Granted Verdict = "granted"
	Refused Verdict = "refused"
	Revoked Verdict = "revoked" // granted before; the job must now stop
)

// Notice tells an executor of a verdict that has been written to the record, so that a hundred
// executors need not read every revision. An executor that gets no notice reads the record instead.
// It is sent in services/tracker/follow.go and received in services/executor/claim.go.
type Notice struct {
	Operation messages.OperationID `json:"operation"`
	Grant     messages.Grant       `json:"grant"`
	Verdict   Verdict              `json:"verdict"`
	Reason    string               `json:"reason,omitempty"`
}

// Probe asks an executor whether its members of a replica group can stand in
// for the member that is about to be compacted.
type Probe struct {
	Group string `json:"group"`
	// AskLeader also asks whether one of them leads the group.
	AskLeader bool `json:"ask_leader,omitempty"`
}

// ProbeReply answers a Probe.
type ProbeReply struct {
	// Obstacle is empty when the members are healthy and idle.
	Obstacle string `json:"obstacle,omitempty"`
	// NoLeader answers AskLeader: none of the members says that it leads.
	NoLeader bool `json:"no_leader,omitempty"`
}

// Survey asks an executor to estimate a bucket. With an empty Bucket it asks for the executor's
// last measurements, as a messages.Fleet.
type Survey struct {
	Bucket     messages.Bucket  `json:"bucket"`
	Hosted     messages.TableID `json:"hosted,omitempty"`
	Mode       store.Mode       `json:"mode"`
	Layout     store.Layout     `json:"layout"`
	MinGarbage float64          `json:"min_garbage,omitempty"`
}

// SurveyReply answers a Survey. It has one field set, or none while the estimate is still being
// made. The executor cancels the estimate unless the Survey is repeated within a few seconds.
type SurveyReply struct {
	Estimate *store.Estimate `json:"estimate,omitempty"`
	Fleet    *messages.Fleet `json:"fleet,omitempty"`
	Error    *messages.Error `json:"error,omitempty"`
}
