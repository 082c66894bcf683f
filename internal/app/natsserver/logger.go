package natsserver

import (
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/tamp/tamp/pkg/store"
)

// logger gives the server's log to slog, and keeps the fatal error that would
// otherwise end the process.
type logger struct {
	log     *slog.Logger
	failure atomic.Pointer[error]
}

func (l *logger) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (l *logger) Warnf(format string, v ...any)   { l.log.Warn(fmt.Sprintf(format, v...)) }
func (l *logger) Errorf(format string, v ...any)  { l.log.Error(fmt.Sprintf(format, v...)) }
func (l *logger) Debugf(string, ...any)           {}
func (l *logger) Tracef(string, ...any)           {}

func (l *logger) Fatalf(format string, v ...any) {
	err := fmt.Errorf(format, v...)
	for _, cause := range v {
		if refused, ok := cause.(*net.OpError); ok && refused.Op == "listen" {
			err = store.WithRemedy(fmt.Errorf("%w", refused),
				store.Remedy{Kind: store.RemedyChoosePort})
		}
	}
	l.failure.CompareAndSwap(nil, &err)
}

func (l *logger) fatal() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}
