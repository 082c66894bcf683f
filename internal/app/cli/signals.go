package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// watchSignals returns contexts that end at the first and the second request to
// stop. The third ends the process, which every store survives.
func watchSignals(onSignal func()) (first, second context.Context, stop func()) {
	signals := make(chan os.Signal, 3)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if signal.Ignored(syscall.SIGHUP) { // it is under nohup
		discard(syscall.SIGHUP)
	} else {
		signal.Notify(signals, syscall.SIGHUP)
	}
	first, endFirst := context.WithCancel(context.Background())
	second, endSecond := context.WithCancel(context.Background())
	go func() {
		for _, step := range []func(){endFirst, endSecond, func() { os.Exit(exitCancelled) }} {
			if _, open := <-signals; !open {
				break
			}
			onSignal()
			step()
		}
		endFirst()
		endSecond()
	}()
	return first, second, func() {
		signal.Stop(signals)
		close(signals)
	}
}

// outliveReaders keeps a job going when the reader of its output has left.
func outliveReaders() { discard(syscall.SIGPIPE) }

// discard catches a signal and does nothing with it. Hooks and their daemons would
// inherit an ignored signal, whereas a caught one has its default action in them.
func discard(sig os.Signal) { signal.Notify(make(chan os.Signal, 1), sig) }

// untilInsisted keeps the trace of ctx, but ends only at the second signal.
func (a *app) untilInsisted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(a.insisted, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
