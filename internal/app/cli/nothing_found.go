package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/internal/external"
	"github.com/tamp/tamp/pkg/store"
)

// nothingFoundError reports a search that found no store to work on. Its message includes
// the first skipped path, because a JSON error has no list of them.
type nothingFoundError struct {
	paths   []string
	skipped []external.Skip
}

func (e nothingFoundError) Error() string {
	if len(e.skipped) == 0 {
		return e.summary() + "; check the path"
	}
	return fmt.Sprintf("%s; skipped %s: %s", e.summary(), e.skipped[0].Path, e.skipped[0].Reason)
}

func (e nothingFoundError) Unwrap() error { return store.CodeNotFound }

// summary is the message without any reason.
func (e nothingFoundError) summary() string {
	return "found no Pebble or bbolt store to work on in " + text.Clip(strings.Join(e.paths, ", "), 300)
}

// messageOf returns the message of err for standard error, which already lists the skipped paths.
func messageOf(err error) string {
	if nothing, ok := errors.AsType[nothingFoundError](err); ok && len(nothing.skipped) > 0 {
		return nothing.summary() + "; see what was skipped above"
	}
	return err.Error()
}
