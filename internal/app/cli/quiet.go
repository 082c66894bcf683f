package cli

import (
	"context"
	"log/slog"
)

// withoutJobFailures drops the executor's record of a failed job, whose cause
// the report of a local run already gives.
type withoutJobFailures struct{ slog.Handler }

func (h withoutJobFailures) Handle(ctx context.Context, record slog.Record) error {
	if record.Message == "failed" {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h withoutJobFailures) WithAttrs(attrs []slog.Attr) slog.Handler {
	return withoutJobFailures{h.Handler.WithAttrs(attrs)}
}

func (h withoutJobFailures) WithGroup(name string) slog.Handler {
	return withoutJobFailures{h.Handler.WithGroup(name)}
}
