package natsserver

import (
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/pkg/store"
)

// logger gives the server's log to slog, and keeps the errors that NATS tells only to its log.
type logger struct {
	log *slog.Logger
	// fatal is the error that would otherwise end the process.
	fatal firstError
	// failedWrite is the error after which a stream refuses every write until NATS restarts.
	failedWrite firstError
}

func (l *logger) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (l *logger) Debugf(string, ...any)           {}
func (l *logger) Tracef(string, ...any)           {}

func (l *logger) Warnf(format string, v ...any) {
	l.noteFailedWrite(format, v)
	l.log.Warn(fmt.Sprintf(format, v...))
}

func (l *logger) Errorf(format string, v ...any) {
	l.noteFailedWrite(format, v)
	l.log.Error(fmt.Sprintf(format, v...))
}

func (l *logger) Fatalf(format string, v ...any) {
	err := fmt.Errorf(format, v...)
	for _, cause := range v {
		if refused, ok := cause.(*net.OpError); ok && refused.Op == "listen" {
			err = store.WithRemedy(fmt.Errorf("%w", refused),
				store.Remedy{Kind: advice.RemedyChoosePort})
		}
	}
	l.fatal.set(err)
}

// noteFailedWrite keeps the error of a log line that tells of a full disk or another failed write.
func (l *logger) noteFailedWrite(format string, arguments []any) {
	critical := strings.Contains(strings.ToLower(format), "critical write error")
	for _, argument := range arguments {
		if err, ok := argument.(error); ok && (critical || store.CodeOf(err) == store.CodeNoSpace) {
			l.failedWrite.set(err)
		}
	}
}

// firstError keeps the first error that it is given. It is safe for concurrent use.
type firstError struct{ err atomic.Pointer[error] }

func (f *firstError) set(err error) { f.err.CompareAndSwap(nil, &err) }

func (f *firstError) clear() { f.err.Store(nil) }

func (f *firstError) load() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}
