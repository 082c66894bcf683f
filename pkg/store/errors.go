package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/dustin/go-humanize"
)

// Code is the kind of a failure. It travels unchanged from an engine to the
// operation record. A Code is itself an error, so that
// errors.Is(err, store.CodeLocked) tests for a kind.
type Code string

// The kinds of failure.
const (
	CodeInvalid     Code = "invalid"     // the request is wrong
	CodeNotFound    Code = "not_found"   // no such store, scope or operation
	CodeUnsupported Code = "unsupported" // not understood, so not touched
	CodeLocked      Code = "locked"      // open in another process
	CodeBusy        Code = "busy"        // other work is running; try later
	CodeClosed      Code = "closed"      // the owner has closed the store
	CodeDamaged     Code = "damaged"     // stored data is unreadable
	CodeNoSpace     Code = "no_space"    // too little free disk
	CodePermission  Code = "permission"  // the system refused access
	CodeDrift       Code = "drift"       // an open store's options differ from the target layout
	CodeMismatch    Code = "mismatch"    // a check found content that differs
	CodeCancelled   Code = "cancelled"   // stopped on request
	CodeDeadline    Code = "deadline"    // out of time
	CodeUnavailable Code = "unavailable" // a service or host does not answer
	CodeInternal    Code = "internal"    // anything else, I/O errors included
)

// Error returns the code as text.
func (c Code) Error() string { return string(c) }

// codedError attaches a Code to an error without changing the error's text.
type codedError struct {
	code  Code
	cause error
}

func (e *codedError) Error() string   { return e.cause.Error() }
func (e *codedError) Unwrap() []error { return []error{e.code, e.cause} }

// Errorf is fmt.Errorf for a failure of a known kind.
func Errorf(code Code, format string, args ...any) error {
	return &codedError{code: code, cause: fmt.Errorf(format, args...)}
}

// CodeOf returns the code of err, or the empty code for nil. An error that carries no code
// is classified by its cause, such as a full disk, and is otherwise CodeInternal.
func CodeOf(err error) Code {
	if code, ok := errors.AsType[Code](err); ok {
		return code
	}
	switch {
	case err == nil:
		return ""
	case errors.Is(err, context.Canceled):
		return CodeCancelled
	case errors.Is(err, context.DeadlineExceeded):
		return CodeDeadline
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return CodeNoSpace
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return CodePermission
	case errors.Is(err, fs.ErrNotExist):
		return CodeNotFound
	}
	return CodeInternal
}

// NoSpaceError reports that a job was refused because the disk has too little free space.
// Need and Free are in bytes. Its code is CodeNoSpace.
type NoSpaceError struct {
	Need, Free int64
}

// Error gives the bytes needed and the bytes free.
func (e *NoSpaceError) Error() string {
	return fmt.Sprintf("not enough disk space: need %s, free %s; make room and run again",
		humanize.Bytes(uint64(max(e.Need, 0))), humanize.Bytes(uint64(max(e.Free, 0))))
}

// Unwrap returns CodeNoSpace, so that errors.Is and CodeOf find that code.
func (e *NoSpaceError) Unwrap() error { return CodeNoSpace }
