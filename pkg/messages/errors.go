package messages

import (
	"errors"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

// maxErrorLength bounds an error's message, in bytes.
const maxErrorLength = 1000

// ErrorOf converts err to the form in which it is sent. That keeps its code and remedy, and makes
// its message printable and at most 1,000 bytes long.
func ErrorOf(err error) *Error {
	out := &Error{Code: store.CodeOf(err), Message: text.Clip(err.Error(), maxErrorLength), Remedy: store.RemedyOf(err)}
	if known, ok := errors.AsType[*Error](err); ok {
		out.Operation = known.Operation
	}
	return out
}
