package planner

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/tamp/tamp/internal/format/units"
	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// writtenRequest is a compact request as its sender wrote it. Its own fields hide those of
// the same name in the embedded request, and also take the text that their flags take.
type writtenRequest struct {
	messages.CompactRequest
	Rate       json.RawMessage `json:"rate"`
	MinGarbage json.RawMessage `json:"min_garbage"`
	Timeout    json.RawMessage `json:"timeout"`
}

// parse converts the request's fields to their Go types.
func (w writtenRequest) parse() (messages.CompactRequest, error) {
	req := w.CompactRequest
	err := cmp.Or(
		parseField(&req.Rate, "rate", w.Rate, units.ParseRate, `text such as "50MB", or a whole number of bytes a second`),
		parseField(&req.MinGarbage, "min_garbage", w.MinGarbage, units.ParseShare, `text such as "30%", or a number from 0 to 1`),
		parseTime(&req.Timeout, "timeout", w.Timeout),
	)
	return req, err
}

// acceptWritten parses a compact request and passes it to accept.
func (l *leader) acceptWritten(ctx context.Context, written writtenRequest) (messages.Operation, error) {
	req, err := written.parse()
	if err != nil {
		return messages.Operation{}, err
	}
	return l.accept(ctx, req)
}

// writtenPolicy is a policy as its sender wrote it. As in writtenRequest, its own fields also take
// the text that their flags take.
type writtenPolicy struct {
	messages.Policy
	Rate       json.RawMessage `json:"rate"`
	MinGarbage json.RawMessage `json:"min_garbage"`
	Timeout    json.RawMessage `json:"timeout"`
	Window     json.RawMessage `json:"window"`
	Every      json.RawMessage `json:"every"`
}

// setWrittenPolicy parses a policy and passes it to setPolicy.
func (l *leader) setWrittenPolicy(ctx context.Context, written writtenPolicy) (messages.PolicyStatus, error) {
	given := written.Policy
	req, err := writtenRequest{given.CompactRequest, written.Rate, written.MinGarbage, written.Timeout}.parse()
	err = cmp.Or(err, parseTime(&given.Window, "window", written.Window), parseTime(&given.Every, "every", written.Every))
	if err != nil {
		return messages.PolicyStatus{}, err
	}
	given.CompactRequest = req
	return l.setPolicy(ctx, given)
}

// parseField reads a value in the JSON form of its Go type, or else as its flag's text.
func parseField[T any](into *T, name string, value json.RawMessage, parse func(string) (T, error), takes string) error {
	if value == nil || json.Unmarshal(value, into) == nil {
		return nil
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		return store.Errorf(store.CodeInvalid, "bad request: field %q cannot take %.40s; it takes %s", name, value, takes)
	}
	parsed, err := parse(text)
	if err != nil {
		return store.Errorf(store.CodeInvalid, "bad request: field %q cannot take %.40q: %w", name, text, err)
	}
	*into = parsed
	return nil
}

func parseTime(into *messages.Duration, name string, value json.RawMessage) error {
	return parseField(into, name, value, func(text string) (messages.Duration, error) {
		parsed, err := units.ParseDuration(text)
		if err != nil {
			return 0, fmt.Errorf("it is not a duration; %w", err)
		}
		return messages.Duration(parsed), nil
	}, `text such as "90m" or "1d"`)
}
