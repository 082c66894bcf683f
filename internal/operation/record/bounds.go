package record

import (
	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// The longest texts in a record, in bytes.
const (
	maxBucket  = 160
	maxMessage = 500
	maxSubject = 64
	maxWord    = 32
	maxNotes   = 8
)

// Bucket is a bucket's name as a record shows it.
func Bucket(bucket messages.Bucket) string { return text.Clip(bucket.String(), maxBucket) }

// Reason bounds the text of a wait or an error.
func Reason(reason string) string { return text.Clip(reason, maxMessage) }

// Error bounds a failure.
func Error(e messages.Error) *messages.Error {
	return &messages.Error{Code: store.Code(text.Clip(string(e.Code), maxWord)), Message: Reason(e.Message), Remedy: Remedy(e.Remedy)}
}

// Remedy bounds the way out of a failure.
func Remedy(r store.Remedy) store.Remedy {
	return store.Remedy{Kind: store.RemedyKind(text.Clip(string(r.Kind), maxWord)), Subject: text.Clip(r.Subject, maxSubject)}
}

// Progress bounds what an engine reported.
func Progress(p store.Progress) store.Progress {
	p.Phase, p.Waiting = store.Phase(text.Clip(string(p.Phase), maxWord)), Reason(p.Waiting)
	return p
}

// Result bounds what an engine returned, and shares no memory with it.
func Result(r store.Result) *store.Result {
	notes := r.Notes[:min(len(r.Notes), maxNotes)]
	r.Digest, r.Skipped, r.Notes = Reason(r.Digest), Reason(r.Skipped), nil
	for _, note := range notes {
		r.Notes = append(r.Notes, Reason(note))
	}
	return &r
}
