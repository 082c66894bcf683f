package node

import (
	"context"
	"log/slog"
)

// jobFailureFilter drops the executor's record of a failed job, whose cause
// the report of a local run already gives.
type jobFailureFilter struct{ slog.Handler }

func (h jobFailureFilter) Handle(ctx context.Context, record slog.Record) error {
	if record.Message == "failed" {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h jobFailureFilter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return jobFailureFilter{h.Handler.WithAttrs(attrs)}
}

func (h jobFailureFilter) WithGroup(name string) slog.Handler {
	return jobFailureFilter{h.Handler.WithGroup(name)}
}

// WithoutJobFailures returns a logger that drops the executor's records of failed jobs.
func WithoutJobFailures(log *slog.Logger) *slog.Logger {
	return slog.New(jobFailureFilter{log.Handler()})
}
