package external

import (
	"errors"

	"github.com/tamp/tamp/internal/base/disk"
	"github.com/tamp/tamp/pkg/store"
)

// withRemedies adds the way out of a full or read-only disk to the error of a task on the store at
// path, and to the refusal in its estimate. It leaves a remedy that is already there.
func (t task) withRemedies(path string, out outcome, err error) (outcome, error) {
	if estimate := &out.Estimate; estimate.Remedy.Kind == "" {
		estimate.Remedy.Kind = t.remedyFor(path, estimate.RefusalCode, estimate.Scratch-estimate.FreeDisk)
	}
	if store.RemedyOf(err).Kind != "" {
		return out, err
	}
	var shortfall int64
	if noSpace, ok := errors.AsType[*store.NoSpaceError](err); ok {
		shortfall = noSpace.Need - noSpace.Free
	}
	return out, store.WithRemedy(err, store.Remedy{Kind: t.remedyFor(path, store.CodeOf(err), shortfall)})
}

// remedyFor returns the remedy for a failure with the given code, or the empty kind. Shortfall
// is the number of bytes that the disk lacks, and is not positive if that is unknown.
func (t task) remedyFor(path string, code store.Code, shortfall int64) store.RemedyKind {
	switch {
	case t.Verb == verbInspect, t.Verb == verbTop, t.Verb == verbStage, t.Verb == verbApply:
		return ""
	case t.Output != "" && code == store.CodeNoSpace:
		return store.RemedyChooseOutput
	case t.Output != "":
		return ""
	case code == store.CodeNoSpace && disk.ReservedFromUser(path) >= max(shortfall, 1):
		return store.RemedyUseRootReserve
	case code == store.CodeNoSpace, code == store.CodePermission && disk.IsReadOnly(path):
		return store.RemedyWriteElsewhere
	}
	return ""
}
