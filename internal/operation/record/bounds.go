package record

import (
	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// These are the longest texts in a record, in bytes.
const (
	maxBucket  = 160
	maxMessage = 500
	maxSubject = 64
	maxWord    = 32
	maxNotes   = 8
	maxMembers = 16
)

// Bucket returns a bucket's name, clipped to the length that a record allows.
func Bucket(bucket messages.Bucket) string { return text.Clip(bucket.String(), maxBucket) }

// Reason clips the text of a wait or an error to the length that a record allows.
func Reason(reason string) string { return text.Clip(reason, maxMessage) }

// Error returns a copy of e with its texts clipped.
func Error(e messages.Error) *messages.Error {
	return &messages.Error{
		Code:    store.Code(text.Clip(string(e.Code), maxWord)),
		Message: Reason(e.Message),
		Remedy:  Remedy(e.Remedy),
	}
}

// Remedy returns r with its texts clipped.
func Remedy(r store.Remedy) store.Remedy {
	return store.Remedy{Kind: store.RemedyKind(text.Clip(string(r.Kind), maxWord)), Subject: text.Clip(r.Subject, maxSubject)}
}

// Progress returns p with its texts clipped.
func Progress(p store.Progress) store.Progress {
	p.Phase = store.Phase(text.Clip(string(p.Phase), maxWord))
	p.Waiting = Reason(p.Waiting)
	return p
}

// Result returns a copy of r with its texts and its lists clipped. The copy shares no
// memory with r.
func Result(r store.Result) *store.Result {
	notes := r.Notes[:min(len(r.Notes), maxNotes)]
	r.Digest = Reason(r.Digest)
	r.Skipped = Reason(r.Skipped)
	r.Notes = nil
	for _, note := range notes {
		r.Notes = append(r.Notes, Reason(note))
	}
	members := r.Members[:min(len(r.Members), maxMembers)]
	r.Members = nil
	for _, m := range members {
		r.Members = append(r.Members, member(m))
	}
	return &r
}

// member returns m with its texts clipped.
func member(m store.Member) store.Member {
	m.Name = text.Clip(m.Name, maxSubject)
	m.ID = text.Clip(m.ID, maxWord)
	m.Version = text.Clip(m.Version, maxWord)
	m.Alarm = text.Clip(m.Alarm, maxWord)
	m.Skipped = text.Clip(m.Skipped, maxSubject)
	return m
}
