// Package testutil holds the few helpers that the tests of every package use.
package testutil

import "errors"

// T is the part of a test that the helpers need. A property test's *rapid.T has it too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must ends the test unless every error is nil.
func Must(t T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("want no error, got: %v", err)
	}
}

// Value is Must for a call that also returns a value, as in Value(os.Open(path))(t).
// The test comes last because Go passes two results only as a call's sole arguments.
func Value[V any](value V, err error) func(T) V {
	return func(t T) V {
		t.Helper()
		Must(t, err)
		return value
	}
}
